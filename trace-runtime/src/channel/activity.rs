//! Counts a rank's steps of every kind, recorded or not, so that the writer can tell when it is idle.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::Channel;

#[derive(Default)]
pub(super) struct Activity {
    steps_entered: AtomicU64,
    steps_left: AtomicU64,
    /// The trace says that the rank is idle.
    is_shown_idle: AtomicBool,
}

impl Channel {
    /// A crash in this step would read as a stop for as long as the trace says that the rank is idle. So
    /// the first step after a pause wakes the writer.
    pub(crate) fn enter_step(&self) {
        let Activity { steps_entered, is_shown_idle, .. } = &self.activity;
        steps_entered.fetch_add(1, SeqCst);
        if is_shown_idle.load(SeqCst) && is_shown_idle.swap(false, SeqCst) {
            self.writer.wake();
        }
    }

    pub(crate) fn leave_step(&self) {
        self.activity.steps_left.fetch_add(1, SeqCst);
    }

    pub(crate) fn steps_entered(&self) -> u64 {
        self.activity.steps_entered.load(SeqCst)
    }

    pub(crate) fn is_in_a_step(&self) -> bool {
        let left = self.activity.steps_left.load(SeqCst);
        self.steps_entered() != left
    }

    /// Has the next step wake the writer. False if there has been a step since `steps_entered` was read.
    pub(crate) fn show_idle(&self, steps_entered: u64) -> bool {
        self.activity.is_shown_idle.store(true, SeqCst);
        self.steps_entered() == steps_entered
    }
}
