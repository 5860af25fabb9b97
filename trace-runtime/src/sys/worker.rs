//! A handle to a background thread that works in passes. Such a thread may hang in a system or driver
//! call, so every wait for it has an end.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::Thread;
use std::time::Duration;

use super::clock::monotonic_ns;
use super::thread::spawn;
use super::wait::Backoff;

#[derive(Default)]
pub(crate) struct Worker {
    thread: OnceLock<Thread>,
    passes_begun: AtomicU64,
    passes_done: AtomicU64,
    /// It goes up for as long as the thread gets work done.
    progress: AtomicU64,
    /// One more than the `progress` at which a waiter gave up, so that the next waiter need not wait.
    stuck_at: AtomicU64,
    is_finished: AtomicBool,
}

/// For the worker's own thread.
impl Worker {
    pub(crate) fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        let number = self.passes_begun.fetch_add(1, SeqCst) + 1;
        let result = work();
        self.passes_done.store(number, SeqCst);
        self.note_progress();
        result
    }

    pub(crate) fn note_progress(&self) {
        self.progress.fetch_add(1, SeqCst);
    }

    pub(crate) fn finish(&self) {
        self.is_finished.store(true, SeqCst);
    }
}

/// For other threads.
impl Worker {
    pub(crate) fn start(&self, name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        match spawn(name, work) {
            Ok(thread) => {
                self.thread.get_or_init(|| thread);
                Ok(())
            }
            Err(error) => {
                self.finish();
                Err(error)
            }
        }
    }

    pub(crate) fn wake(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished.load(SeqCst)
    }

    /// Asks for a pass that begins after this call, and returns a test for its end.
    pub(crate) fn request_pass(&self) -> impl Fn() -> bool {
        let begun = self.passes_begun.load(SeqCst);
        self.wake();
        move || self.passes_done.load(SeqCst) > begun || self.is_finished()
    }

    /// Waits for a whole pass, or until `is_enough`. False if the worker made no progress for `timeout`.
    pub(crate) fn await_pass(&self, timeout: Duration, is_enough: impl Fn() -> bool) -> bool {
        /// A longer gap between checks means that this thread was stopped too, as by a debugger.
        const MAX_COUNTED_GAP_NS: u64 = 50_000_000;
        let is_pass_done = self.request_pass();
        let mut last_progress = self.progress.load(SeqCst);
        let mut last_check_ns = monotonic_ns();
        let mut stalled_ns = 0;
        let mut backoff = Backoff::default();
        while !is_pass_done() && !is_enough() {
            let progress = self.progress.load(SeqCst);
            let now_ns = monotonic_ns();
            if progress == last_progress {
                stalled_ns += MAX_COUNTED_GAP_NS.min(now_ns - last_check_ns);
            } else {
                stalled_ns = 0;
            }
            last_progress = progress;
            last_check_ns = now_ns;
            let is_known_stuck = self.stuck_at.load(SeqCst) == progress + 1;
            if is_known_stuck || stalled_ns > timeout.as_nanos() as u64 {
                self.stuck_at.store(progress + 1, SeqCst);
                return false;
            }
            backoff.snooze();
        }
        true
    }
}
