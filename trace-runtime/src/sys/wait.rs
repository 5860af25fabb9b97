//! Waiting by polling. It needs no lock, which a fork or a hung thread could leave held.

use std::thread;
use std::time::Duration;

use super::clock::monotonic_ns;

#[derive(Clone, Copy)]
pub(crate) struct Deadline(u64);

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        let timeout_ns = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        Self(monotonic_ns().saturating_add(timeout_ns))
    }

    /// Whether `is_done` came true in time.
    pub(crate) fn wait_for(self, is_done: impl Fn() -> bool) -> bool {
        let mut backoff = Backoff::default();
        while !is_done() {
            if monotonic_ns() >= self.0 {
                return false;
            }
            backoff.snooze();
        }
        true
    }
}

/// Yields at first, and then sleeps.
#[derive(Default)]
pub(crate) struct Backoff {
    rounds: u32,
}

impl Backoff {
    pub(crate) fn snooze(&mut self) {
        self.rounds = self.rounds.saturating_add(1);
        if self.rounds < 32 { thread::yield_now() } else { thread::sleep(Duration::from_micros(100)) }
    }
}
