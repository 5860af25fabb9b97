//! What the spans of one chunk share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::evidence::Reading;
use super::rank_session::RankSession;
use crate::channel::Channel;
use crate::flight::Gauge;
use crate::format::loss::Loss;
use crate::format::message::ChunkEnd;
use crate::sys::thread::thread_number;

/// What becomes of a chunk's spans. In every case they enter the flight ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposition {
    Recorded,
    Lost(Loss),
    Unsampled,
}

pub(crate) struct ChunkState {
    pub(crate) session: Arc<RankSession>,
    /// The session's. Every span needs it, so it is one pointer closer here.
    pub(crate) channel: Arc<Channel>,
    /// Spans outside any chunk share a state with no step.
    pub(crate) step: Option<u64>,
    pub(crate) disposition: Disposition,
    /// `None` if its total is not timed.
    pub(crate) counters_at_start: Option<Reading>,
    new_tokens: u64,
    /// The thread that opened the chunk counts its spans apart, which needs no atomic addition.
    opener: u32,
    opener_spans: AtomicU64,
    other_spans: AtomicU64,
    dropped_spans: AtomicU64,
    is_closed: AtomicBool,
}

impl ChunkState {
    pub(crate) fn new(
        session: Arc<RankSession>,
        step: Option<u64>,
        disposition: Disposition,
        counters_at_start: Option<Reading>,
        new_tokens: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            channel: session.channel.clone(),
            session,
            step,
            disposition,
            counters_at_start,
            new_tokens,
            opener: thread_number(),
            opener_spans: AtomicU64::new(0),
            other_spans: AtomicU64::new(0),
            dropped_spans: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
        })
    }

    pub(super) fn outside_chunks(session: Arc<RankSession>) -> Arc<Self> {
        Self::new(session, None, Disposition::Recorded, None, 0)
    }

    /// False once it has closed, and in a forked child.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed) && !self.channel.is_inherited()
    }

    #[inline]
    pub(crate) fn count_span(&self, thread: u32) {
        if thread == self.opener {
            self.opener_spans.store(self.opener_spans.load(Relaxed) + 1, Relaxed);
        } else {
            self.other_spans.fetch_add(1, Relaxed);
        }
    }

    /// Takes back the count of a span that turned out to be skipped. The count may wrap, since only the sum
    /// of the two is used.
    pub(crate) fn uncount_span(&self) {
        self.other_spans.fetch_sub(1, Relaxed);
    }

    /// Counts a span that got no permit, against its chunk if that chunk has rows.
    #[cold]
    pub(crate) fn count_dropped_span(&self) {
        let channel = &self.channel;
        match (self.disposition, self.step) {
            (Disposition::Unsampled, _) => return,
            (Disposition::Lost(loss), _) => channel.count_lost_spans(loss, 1),
            (Disposition::Recorded, None) => channel.count_lost_spans(channel.cause_of_drops(), 1),
            (Disposition::Recorded, Some(_)) => {
                self.dropped_spans.fetch_add(1, Relaxed);
            }
        }
        channel.count_span_without_permit();
    }

    pub(crate) fn close(&self, end_ns: u64) {
        let channel = &self.channel;
        self.is_closed.store(true, Relaxed);
        channel.add_to_gauge(Gauge::Tokens, self.new_tokens);
        // The writer does this too, but the figure matters most when it is stuck.
        channel.publish_queue_depth();
        if let (Some(step), Disposition::Recorded) = (self.step, self.disposition) {
            channel.send_chunk_end(&ChunkEnd {
                step,
                end_ns,
                spans: self.opener_spans.load(Relaxed).wrapping_add(self.other_spans.load(Relaxed)),
                pending: self.session.timers.pending(),
                dropped: self.dropped_spans.load(Relaxed),
            });
        }
        channel.leave_step();
    }
}
