//! Counts a rank's steps of every kind, recorded or not, so that the writer can tell when it is idle.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub(crate) struct Activity {
    entered: AtomicU64,
    left: AtomicU64,
}

impl Activity {
    pub(crate) fn enter(&self) {
        self.entered.fetch_add(1, SeqCst);
    }

    pub(crate) fn leave(&self) {
        self.left.fetch_add(1, SeqCst);
    }

    pub(crate) fn steps_entered(&self) -> u64 {
        self.entered.load(SeqCst)
    }

    pub(crate) fn is_in_a_step(&self) -> bool {
        let left = self.left.load(SeqCst);
        self.steps_entered() != left
    }
}
