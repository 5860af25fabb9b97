//! Counts what never reached the writer, until the writer reports it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::message::Loss;

#[derive(Default)]
struct Counts {
    spans: AtomicU64,
    notes: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Losses {
    unreported: [Counts; Loss::ALL.len()],
    /// Spans that started but were given no event number.
    pub(crate) unnumbered: AtomicU64,
    /// Chunks that were left out on purpose, which is not loss.
    pub(crate) unsampled_chunks: AtomicU64,
    pub(crate) paused_chunks: AtomicU64,
}

impl Losses {
    pub(crate) fn add_spans(&self, loss: Loss, count: u64) {
        self.unreported[loss as usize].spans.fetch_add(count, Relaxed);
    }

    pub(crate) fn add_note(&self, loss: Loss) {
        self.unreported[loss as usize].notes.fetch_add(1, Relaxed);
    }

    pub(crate) fn has_unreported(&self) -> bool {
        self.unreported.iter().any(|counts| counts.spans.load(Relaxed) + counts.notes.load(Relaxed) > 0)
    }

    /// The spans and notes lost for each reason since the last call.
    pub(crate) fn take(&self) -> impl Iterator<Item = (Loss, u64, u64)> {
        let take = |(&loss, counts): (_, &Counts)| {
            (loss, counts.spans.swap(0, Relaxed), counts.notes.swap(0, Relaxed))
        };
        Loss::ALL.iter().zip(&self.unreported).map(take).filter(|&(_, spans, notes)| spans + notes > 0)
    }
}
