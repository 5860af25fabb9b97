//! Counts a rank's steps of every kind, recorded or not, so that the writer can tell when it is idle.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::worker::Worker;

#[derive(Default)]
pub(crate) struct Activity {
    entered: AtomicU64,
    left: AtomicU64,
    /// The trace says that the rank is idle.
    is_shown_idle: AtomicBool,
}

impl Activity {
    /// A crash in this step would read as a stop for as long as the trace says that the rank is idle. So
    /// the first step after a pause wakes the writer.
    pub(crate) fn enter(&self, writer: &Worker) {
        self.entered.fetch_add(1, SeqCst);
        if self.is_shown_idle.load(SeqCst) && self.is_shown_idle.swap(false, SeqCst) {
            writer.wake();
        }
    }

    /// False if there has been a step since `steps_entered` was read.
    pub(crate) fn show_idle(&self, steps_entered: u64) -> bool {
        self.is_shown_idle.store(true, SeqCst);
        self.steps_entered() == steps_entered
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
