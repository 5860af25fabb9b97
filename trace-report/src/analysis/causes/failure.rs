//! Finds where the first error was raised.

use super::{Cause, CauseKind};
use crate::analysis::batches::Batch;
use crate::model::{LayerId, PhaseKey, Recording, Trace};

/// A rank that fails makes its peers fail in their collectives. Clocks of two hosts may be this far apart.
const MAX_SKEW_NS: u64 = 1_000_000_000;

struct Raised {
    rank: u32,
    step: Option<u64>,
    key: PhaseKey,
    layer: Option<LayerId>,
    at_ns: u64,
    has_ended_chunk: bool,
    has_spans: bool,
}

#[derive(Default)]
pub(super) struct Failures {
    raised: Vec<Raised>,
    batches: usize,
}

impl Failures {
    pub(super) fn add(&mut self, trace: &Trace, batches: &[Batch<'_>]) {
        self.raised.extend(trace.recordings.iter().flat_map(raised));
        let has_failure = |batch: &&Batch<'_>| {
            batch.parts.iter().any(|part| part.chunk.is_in_window && part.chunk.failure.is_some())
        };
        self.batches += batches.iter().filter(has_failure).count();
    }

    pub(super) fn first(&self, trace: &Trace) -> Option<Cause> {
        // An error that a chunk survived was caught, and matters only if there is no other.
        let are_all_caught = !self.raised.iter().any(|raised| raised.has_ended_chunk);
        let all = self.raised.iter().filter(|raised| are_all_caught || raised.has_ended_chunk);
        let first_ns = all.clone().map(|raised| raised.at_ns).min()?;
        let earliest = all.filter(|raised| raised.at_ns <= first_ns.saturating_add(MAX_SKEW_NS));
        let first = earliest.min_by_key(|raised| (trace.is_collective(raised.key), raised.at_ns))?;
        Some(Cause {
            cause: CauseKind::Failure,
            ms: None,
            count: self.batches,
            ranks: Some(vec![first.rank]),
            phase: first.has_spans.then(|| trace.phase(first.key).into()),
            layer: first.layer.map(|layer| trace.layer(layer)),
            percent: None,
            factor: None,
            step: first.step,
            clock: None,
            inferred: false,
        })
    }
}

fn raised(recording: &Recording) -> impl Iterator<Item = Raised> {
    let chunks = recording.chunks.iter().chain(&recording.unsampled).filter(|chunk| chunk.is_selected);
    let failures = chunks.map(|chunk| (Some(chunk), &chunk.failure)).chain([(None, &recording.failure)]);
    failures.filter_map(move |(chunk, failure)| {
        let failure = failure.as_deref()?;
        Some(Raised {
            rank: recording.rank,
            step: chunk.map(|chunk| chunk.step),
            key: failure.key,
            layer: failure.layer,
            at_ns: recording.unix_ns(failure.at_ns),
            has_ended_chunk: chunk.is_some_and(|chunk| chunk.has_failed),
            has_spans: chunk.is_none_or(|chunk| !chunk.is_unsampled),
        })
    })
}
