//! The part of a recorder that its spans hold on to.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::shutdown;
use crate::settings::Settings;
use crate::sys::warning::warn;

pub(crate) struct RecorderState {
    pub(crate) settings: Settings,
    /// A bit for each `Seen`.
    seen: AtomicU8,
    is_closed: AtomicBool,
}

/// What a recorder has been asked to do, which explains an empty trace.
#[derive(Clone, Copy)]
pub(crate) enum Seen {
    SpanOutsideScope = 1,
    DecodeChunk = 2,
    TimedChunk = 4,
}

impl RecorderState {
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        shutdown::close_at_exit_once();
        Arc::new(Self { settings, seen: AtomicU8::new(0), is_closed: AtomicBool::new(false) })
    }

    #[inline]
    pub(crate) fn saw(&self, what: Seen) {
        // Loading first keeps the cache line shared between the engine's threads.
        if !self.has_seen(what) {
            self.seen.fetch_or(what as u8, Relaxed);
        }
    }

    #[inline]
    fn has_seen(&self, what: Seen) -> bool {
        self.seen.load(Relaxed) & what as u8 != 0
    }

    /// Keeps a forked child from explaining, at its own exit, what its parent did.
    pub(super) fn forget_seen(&self) {
        self.seen.store(0, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// No further rank is opened.
    pub(super) fn close(&self) {
        let was_closed = self.is_closed.swap(true, SeqCst);
        if !was_closed {
            self.explain_empty_trace();
        }
    }

    fn explain_empty_trace(&self) {
        if !self.has_seen(Seen::SpanOutsideScope) || self.has_seen(Seen::TimedChunk) {
            return;
        }
        warn(if self.has_seen(Seen::DecodeChunk) {
            "spans ran but no chunk had a prefilling request, so nothing was recorded; set \
             PREFILL_TRACE_SCOPE=all to time decode steps too"
        } else {
            "spans ran but no chunk was ever opened, so nothing was recorded; open a chunk around \
             each step (a [[chunk]] in a recipe), or set PREFILL_TRACE_SCOPE=all"
        });
    }
}
