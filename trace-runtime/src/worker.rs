//! A background thread that works in passes, and the means to wait for one without a lock. A
//! worker may hang in a system or driver call, so every wait has an end.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::os::{self, monotonic_ns};

#[derive(Default)]
pub(crate) struct Worker {
    thread: OnceLock<Thread>,
    passes_begun: AtomicU64,
    passes_done: AtomicU64,
    progress: AtomicU64,
    /// One more than the `progress` at which a waiter gave up, so that the next need not wait.
    stuck_at: AtomicU64,
    finished: AtomicBool,
}

impl Worker {
    pub(crate) fn start(&self, name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        let thread = os::spawn(name, work).inspect_err(|_| self.finish())?;
        self.thread.get_or_init(|| thread);
        Ok(())
    }

    pub(crate) fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    pub(crate) fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        let number = self.passes_begun.fetch_add(1, SeqCst) + 1;
        let result = work();
        self.passes_done.store(number, SeqCst);
        self.made_progress();
        result
    }

    pub(crate) fn made_progress(&self) {
        self.progress.fetch_add(1, SeqCst);
    }

    pub(crate) fn finish(&self) {
        self.finished.store(true, SeqCst);
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished.load(SeqCst)
    }

    /// Asks for a pass that begins after this call, and returns a test for its end.
    pub(crate) fn request_pass(&self) -> impl Fn() -> bool {
        let begun = self.passes_begun.load(SeqCst);
        self.wake();
        move || self.passes_done.load(SeqCst) > begun || self.is_finished()
    }

    /// Waits for a whole pass, or until `is_enough`. False if the worker made no progress for `patience`.
    pub(crate) fn await_pass(&self, patience: Duration, is_enough: impl Fn() -> bool) -> bool {
        /// A longer gap between looks means that this thread was stopped too, as by a debugger.
        const LONGEST_COUNTED_NS: u64 = 50_000_000;
        let done = self.request_pass();
        let mut progress = self.progress.load(SeqCst);
        let (mut idle_ns, mut looked_ns) = (0, monotonic_ns());
        let mut pause = Pause::default();
        while !done() && !is_enough() {
            let (seen, now) = (self.progress.load(SeqCst), monotonic_ns());
            idle_ns = if seen == progress { idle_ns + LONGEST_COUNTED_NS.min(now - looked_ns) } else { 0 };
            (progress, looked_ns) = (seen, now);
            if idle_ns > patience.as_nanos() as u64 || self.stuck_at.load(SeqCst) == progress + 1 {
                self.stuck_at.store(progress + 1, SeqCst);
                return false;
            }
            pause.briefly();
        }
        true
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline(u64);

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self(monotonic_ns().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    /// Whether `done` came true in time.
    pub(crate) fn wait_for(self, done: impl Fn() -> bool) -> bool {
        let mut pause = Pause::default();
        while !done() {
            if monotonic_ns() >= self.0 {
                return false;
            }
            pause.briefly();
        }
        true
    }
}

/// Yields at first, then sleeps.
#[derive(Default)]
pub(crate) struct Pause(u32);

impl Pause {
    pub(crate) fn briefly(&mut self) {
        self.0 = self.0.saturating_add(1);
        if self.0 < 32 { thread::yield_now() } else { thread::sleep(Duration::from_micros(100)) }
    }
}
