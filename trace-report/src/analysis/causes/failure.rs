//! Finds where the first error was raised.

use super::{Cause, CauseKind};
use crate::analysis::batches::Batch;
use crate::model::{Chunk, Failure, Recording, Trace};

/// A rank that fails makes its peers fail in their collectives. Clocks of two hosts may be this far apart.
const MAX_SKEW_NS: u64 = 1_000_000_000;

struct Raised<'a> {
    recording: &'a Recording,
    chunk: Option<&'a Chunk>,
    failure: &'a Failure,
    at_ns: u64,
}

pub(super) fn first(trace: &Trace, batches: &[Batch<'_>]) -> Option<Cause> {
    let mut all: Vec<_> = trace.recordings.iter().flat_map(raised).collect();
    // An error that a chunk survived was caught, and matters only if there is no other.
    let ended_a_chunk = |raised: &Raised<'_>| raised.chunk.is_some_and(|chunk| chunk.has_failed);
    if all.iter().any(ended_a_chunk) {
        all.retain(ended_a_chunk);
    }
    let first_ns = all.iter().map(|raised| raised.at_ns).min()?;
    let earliest = all.iter().filter(|raised| raised.at_ns <= first_ns.saturating_add(MAX_SKEW_NS));
    let first = earliest.min_by_key(|raised| (trace.is_collective(raised.failure.key), raised.at_ns))?;
    let has_failure = |batch: &&Batch<'_>| {
        batch.parts.iter().any(|part| part.chunk.is_in_window && part.chunk.failure.is_some())
    };
    let has_spans = first.chunk.is_none_or(|chunk| !chunk.is_unsampled);
    Some(Cause {
        cause: CauseKind::Failure,
        ms: None,
        count: batches.iter().filter(has_failure).count(),
        ranks: Some(vec![first.recording.rank]),
        phase: has_spans.then(|| trace.phase(first.failure.key).into()),
        layer: first.failure.layer.map(|layer| trace.layer(layer)),
        percent: None,
        factor: None,
        step: first.chunk.map(|chunk| chunk.step),
        clock: None,
        inferred: false,
    })
}

fn raised(recording: &Recording) -> impl Iterator<Item = Raised<'_>> {
    let chunks = recording.chunks.iter().chain(&recording.unsampled).filter(|chunk| chunk.is_selected);
    let failures = chunks.map(|chunk| (Some(chunk), &chunk.failure)).chain([(None, &recording.failure)]);
    failures.filter_map(move |(chunk, failure)| {
        let failure = failure.as_deref()?;
        let at_ns = failure.at_ns.wrapping_add(recording.unix_offset_ns.unwrap_or(0));
        Some(Raised { recording, chunk, failure, at_ns })
    })
}
