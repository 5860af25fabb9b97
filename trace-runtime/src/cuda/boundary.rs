//! Lets spans whose ends meet use one event, as a layer and its first phase do.
//!
//! That is exact if nothing was queued on the stream between the two ends. The recorder cannot see launches, so it
//! goes by time: the ends meet if the engine's code ran between them for less time than any launch takes.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::event_pool::PooledEvent;
use super::timer::Timer;
use crate::sys::clock::monotonic_ns;

/// Ends that are less far apart than this meet. It starts at what suits a compiled engine.
static WINDOW_NS: AtomicU64 = AtomicU64::new(200);

/// An interpreter takes longer to get from one span to the next, and also to the driver.
pub fn set_sharing_window(ns: u64) {
    WINDOW_NS.store(ns, Relaxed);
}

/// The end of a span that this thread came to last.
#[derive(Clone, Copy)]
struct Boundary {
    /// Only compared.
    timer: *const Timer,
    stream_id: u64,
    event: PooledEvent,
    is_end: bool,
    /// When the thread went back to the engine's code.
    left_ns: u64,
}

thread_local! {
    static LATEST: Cell<Option<Boundary>> = const { Cell::new(None) };
}

/// To be called last, when a span has started or ended at this event.
#[inline]
pub(super) fn leave(timer: &Timer, stream_id: u64, event: PooledEvent, is_end: bool) {
    LATEST.set(Some(Boundary { timer, stream_id, event, is_end, left_ns: monotonic_ns() }));
}

/// The latest event, with one more holder, if it meets an end that the thread came to at `reached_ns`.
///
/// A span never ends at the event that it started at, so every span is measured.
#[inline]
pub(super) fn share(timer: &Timer, stream_id: u64, reached_ns: u64, is_end: bool) -> Option<PooledEvent> {
    let latest = LATEST.take()?;
    // If it is later, a span ran while this one's fields were being evaluated.
    let gap_ns = reached_ns.checked_sub(latest.left_ns)?;
    let meets = std::ptr::eq(latest.timer, timer)
        && latest.stream_id == stream_id
        && gap_ns < WINDOW_NS.load(Relaxed)
        && (latest.is_end || !is_end);
    (meets && timer.events.share(latest.event)).then_some(latest.event)
}
