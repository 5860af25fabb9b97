//! Whether a rank records, drops its spans for a while or for good, or has stopped.

use std::fmt::Display;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Channel;
use crate::flight::Gauge;
use crate::format::loss::Loss;
use crate::settings::Mode;
use crate::sys::warning::{WarnOnce, warn};

#[derive(Default)]
pub(super) struct Health {
    /// Once set, every new span is counted as lost for this reason.
    fault: OnceLock<Loss>,
    /// Set while a write fails or hangs.
    is_write_blocked: AtomicBool,
    write_blocked_warning: WarnOnce,
    has_given_up_writing: AtomicBool,
    is_stopped: AtomicBool,
    is_discarded: AtomicBool,
}

impl Channel {
    /// What warnings call it.
    fn owner(&self) -> String {
        self.rank.map_or("the front end".into(), |rank| format!("rank {rank}"))
    }

    #[inline]
    pub(crate) fn fault(&self) -> Option<Loss> {
        self.health.fault.get().copied()
    }

    /// Has every further span counted as lost. Only the first fault counts.
    pub(crate) fn set_fault(&self, loss: Loss, cause: impl Display) {
        if self.health.fault.set(loss).is_ok() {
            warn(format_args!(
                "{} stopped recording, and counts further spans as lost: {cause}",
                self.owner()
            ));
        }
    }

    pub(crate) fn is_write_blocked(&self) -> bool {
        self.health.is_write_blocked.load(Relaxed)
    }

    /// Has new chunks dropped and counted, and no sender wait, until `set_write_unblocked`.
    pub(crate) fn set_write_blocked(&self, cause: impl Display) {
        self.health.is_write_blocked.store(true, Relaxed);
        self.health.write_blocked_warning.warn(format_args!(
            "{} counts {} as lost until it can write again (said once): {cause}",
            self.owner(),
            if self.rank.is_some() { "spans" } else { "request rows" }
        ));
    }

    pub(crate) fn set_write_unblocked(&self) {
        self.health.is_write_blocked.store(false, Relaxed);
    }

    /// Stops, and warns once that the trace will have no end.
    pub(crate) fn give_up_writing(&self, cause: impl Display) {
        if !self.health.has_given_up_writing.swap(true, SeqCst) {
            warn(format_args!("{} stopped recording: {cause}", self.owner()));
        }
        self.stop();
    }

    pub(crate) fn has_given_up_writing(&self) -> bool {
        self.health.has_given_up_writing.load(SeqCst)
    }

    /// Whether a sender that finds no room should wait for the writer, rather than drop its span.
    pub(crate) fn may_wait(&self) -> bool {
        self.settings.mode == Mode::Strict
            && !self.is_stopped()
            && self.fault().is_none()
            && !self.is_write_blocked()
    }

    /// Why something that found no room just now is lost.
    pub(crate) fn cause_of_drops(&self) -> Loss {
        match self.fault() {
            Some(fault) => fault,
            None if self.is_write_blocked() => Loss::WriteError,
            None => Loss::QueueFull,
        }
    }

    /// Has the writer make its last pass.
    pub(crate) fn stop(&self) {
        self.health.is_stopped.store(true, SeqCst);
        self.set_gauge(Gauge::Closed, 1);
        self.writer.wake();
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.health.is_stopped.load(SeqCst)
    }

    /// Stops, and has the writer delete its files.
    pub(crate) fn discard(&self) {
        self.health.is_discarded.store(true, SeqCst);
        self.stop();
    }

    pub(crate) fn is_discarded(&self) -> bool {
        self.health.is_discarded.load(SeqCst)
    }
}
