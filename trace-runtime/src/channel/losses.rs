//! Counts what never reached the writer, until the writer reports it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Channel;
use crate::flight::Gauge;
use crate::format::loss::Loss;

#[derive(Default)]
struct Counts {
    spans: AtomicU64,
    notes: AtomicU64,
    request_rows: AtomicU64,
}

#[derive(Default)]
pub(super) struct Losses {
    /// Indexed by `Loss`.
    unreported: [Counts; Loss::ALL.len()],
    /// Spans that ran without a permit, and so without an event number.
    spans_without_permit: AtomicU64,
    /// Indexed by `Omission`.
    omitted_chunks: [AtomicU64; 2],
}

/// Why a chunk was left out on purpose, which is not loss.
#[derive(Clone, Copy)]
pub(crate) enum Omission {
    Unsampled,
    Paused,
}

/// What was lost for one reason.
pub(crate) struct LossCount {
    pub(crate) loss: Loss,
    pub(crate) spans: u64,
    pub(crate) notes: u64,
    pub(crate) request_rows: u64,
}

impl Channel {
    pub(crate) fn count_lost_spans(&self, loss: Loss, count: u64) {
        self.losses.unreported[loss as usize].spans.fetch_add(count, Relaxed);
    }

    pub(crate) fn count_lost_note(&self, loss: Loss) {
        self.losses.unreported[loss as usize].notes.fetch_add(1, Relaxed);
    }

    pub(super) fn count_lost_request_row(&self, loss: Loss) {
        self.losses.unreported[loss as usize].request_rows.fetch_add(1, Relaxed);
    }

    /// The caller sees to it that the span is also reported as lost, with its chunk or without.
    pub(crate) fn count_span_without_permit(&self) {
        self.losses.spans_without_permit.fetch_add(1, Relaxed);
        self.add_to_gauge(Gauge::Lost, 1);
    }

    /// Every one of them must end up written, lost or skipped.
    pub(crate) fn spans_started(&self) -> u64 {
        self.span_permits.acquired() + self.losses.spans_without_permit.load(SeqCst)
    }

    pub(crate) fn count_omitted_chunk(&self, omission: Omission) {
        self.losses.omitted_chunks[omission as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn omitted_chunks(&self, omission: Omission) -> u64 {
        self.losses.omitted_chunks[omission as usize].load(Relaxed)
    }

    pub(crate) fn has_unreported_losses(&self) -> bool {
        let counts = self.losses.unreported.iter();
        let mut counts = counts.flat_map(|counts| [&counts.spans, &counts.notes, &counts.request_rows]);
        counts.any(|count| count.load(Relaxed) > 0)
    }

    /// What has been lost since the last call.
    pub(crate) fn take_losses(&self) -> impl Iterator<Item = LossCount> {
        let take = |(&loss, counts): (_, &Counts)| LossCount {
            loss,
            spans: counts.spans.swap(0, Relaxed),
            notes: counts.notes.swap(0, Relaxed),
            request_rows: counts.request_rows.swap(0, Relaxed),
        };
        Loss::ALL
            .iter()
            .zip(&self.losses.unreported)
            .map(take)
            .filter(|count| count.spans + count.notes + count.request_rows > 0)
    }
}
