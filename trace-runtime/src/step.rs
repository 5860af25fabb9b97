//! What the spans of one chunk share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::flight::Gauge;
use crate::lane::Lane;
use crate::message::{ChunkEnd, Loss};
use crate::os::thread_number;
use crate::queue::Room;

/// What becomes of a chunk's spans. In every case they enter the flight ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Recorded,
    Lost(Loss),
    Unsampled,
}

pub(crate) struct Step {
    pub(crate) lane: Arc<Lane>,
    /// Spans outside any chunk share a step with no number.
    pub(crate) number: Option<u64>,
    pub(crate) fate: Fate,
    new_tokens: u64,
    /// The thread that opened the chunk counts its spans apart, which needs no atomic addition.
    opener: u32,
    opener_spans: AtomicU64,
    other_spans: AtomicU64,
    dropped: AtomicU64,
    closed: AtomicBool,
}

impl Step {
    pub(crate) fn new(lane: Arc<Lane>, number: Option<u64>, fate: Fate, new_tokens: u64) -> Arc<Self> {
        let ((opener_spans, other_spans, dropped, closed), opener) = (Default::default(), thread_number());
        Arc::new(Self { lane, number, fate, new_tokens, opener, opener_spans, other_spans, dropped, closed })
    }

    pub(crate) fn outside(lane: Arc<Lane>) -> Arc<Self> {
        Self::new(lane, None, Fate::Recorded, 0)
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.closed.load(Relaxed) || self.lane.is_inherited()
    }

    #[inline]
    pub(crate) fn count_span(&self, thread: u32) {
        match thread == self.opener {
            true => self.opener_spans.store(self.opener_spans.load(Relaxed) + 1, Relaxed),
            false => _ = self.other_spans.fetch_add(1, Relaxed),
        }
    }

    /// Takes back the count of a span that turned out to be skipped.
    pub(crate) fn uncount_span(&self) {
        self.other_spans.fetch_sub(1, Relaxed);
    }

    /// Counts a span that got no place, against its chunk if that chunk has rows.
    #[cold]
    pub(crate) fn count_dropped(&self) {
        let lane = &self.lane;
        match (self.fate, self.number) {
            (Fate::Unsampled, _) => return,
            (Fate::Lost(loss), _) => lane.losses.add_spans(loss, 1),
            (Fate::Recorded, None) => lane.losses.add_spans(lane.cause_of_drops(), 1),
            (Fate::Recorded, Some(_)) => _ = self.dropped.fetch_add(1, Relaxed),
        }
        lane.losses.unnumbered.fetch_add(1, Relaxed);
        lane.add_to_gauge(Gauge::Lost, 1);
    }

    pub(crate) fn close(&self, end_ns: u64) {
        let lane = &self.lane;
        self.closed.store(true, Relaxed);
        // The writer does this too, but these figures matter most when it is stuck.
        lane.add_to_gauge(Gauge::Tokens, self.new_tokens);
        lane.set_gauge(Gauge::QueueDepth, lane.span_room.in_use());
        if let (Some(step), Fate::Recorded) = (self.number, self.fate) {
            self.send_end(step, end_ns);
        }
        lane.activity.leave();
    }

    fn send_end(&self, step: u64, end_ns: u64) {
        let lane = &self.lane;
        let spans = self.opener_spans.load(Relaxed).wrapping_add(self.other_spans.load(Relaxed));
        let end = ChunkEnd {
            step,
            end_ns,
            spans,
            pending: lane.cuda.pending(),
            dropped: self.dropped.load(Relaxed),
        };
        match lane.send(&end.pack(), Room::Reserved) {
            Ok(()) if lane.queue.is_half_full() => lane.writer.wake(),
            Ok(()) => {}
            Err(loss) => lane.losses.add_spans(loss, end.dropped),
        }
    }
}
