//! Gives an instrumented `async` body its own open spans, whichever thread polls it.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::stack::{self, Suspended};
use crate::session::global::is_active;

/// A future whose open spans are on the thread's stack only while it is polled or dropped.
pub struct Task<F> {
    future: ManuallyDrop<F>,
    suspended: Suspended,
}

impl<F: Future> Task<F> {
    /// Wraps `future`.
    #[inline]
    pub fn new(future: F) -> Self {
        Self { future: ManuallyDrop::new(future), suspended: Suspended::new() }
    }
}

/// Suspends on drop, so a panic cannot leave a task's spans behind on the thread.
struct Resumed<'a> {
    height: Option<usize>,
    suspended: &'a mut Suspended,
}

impl<'a> Resumed<'a> {
    #[inline]
    fn new(suspended: &'a mut Suspended) -> Self {
        let height = if is_active() { stack::resume(suspended) } else { None };
        Self { height, suspended }
    }
}

impl Drop for Resumed<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(height) = self.height {
            stack::suspend(height, self.suspended);
        }
    }
}

impl<F: Future> Future for Task<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is never moved: it is polled here and dropped in place below.
        let task = unsafe { self.get_unchecked_mut() };
        let _resumed = Resumed::new(&mut task.suspended);
        // SAFETY: as above.
        unsafe { Pin::new_unchecked(&mut *task.future) }.poll(context)
    }
}

impl<F> Drop for Task<F> {
    fn drop(&mut self) {
        let _resumed = if self.suspended.is_empty() { None } else { Some(Resumed::new(&mut self.suspended)) };
        // SAFETY: this is the only place that drops it.
        unsafe { ManuallyDrop::drop(&mut self.future) };
    }
}
