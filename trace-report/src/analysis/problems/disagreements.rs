//! Finds the ranks that lack chunks which the rest of their replica ran.

use std::collections::BTreeMap;

use super::Problem;
use crate::analysis::batches::Batch;
use crate::model::Trace;

/// By rank.
#[derive(Default)]
pub(crate) struct Disagreements(BTreeMap<u32, Lacking>);

struct Lacking {
    chunks: usize,
    /// The step and the first member of the earliest.
    example: (u64, String),
}

impl Disagreements {
    /// Those of a trace that is all in memory.
    pub(super) fn of(trace: &Trace, batches: &[Batch<'_>]) -> Self {
        let mut disagreements = Self::default();
        disagreements.add(trace, batches);
        disagreements
    }

    pub(crate) fn add(&mut self, trace: &Trace, batches: &[Batch<'_>]) {
        let by_rank: Vec<_> = trace.recordings.chunk_by(|a, b| a.rank == b.rank).collect();
        let is_partly_read = trace.is_partly_read();
        for batch in batches.iter().filter(|batch| !batch.is_on_every_rank) {
            let chunk = batch.chunk();
            if chunk.is_context || (is_partly_read && !chunk.is_in_window) {
                continue;
            }
            let example = || (chunk.step, chunk.identity.split(' ').next().unwrap_or_default().to_owned());
            for recordings in by_rank.iter().filter(|recordings| recordings[0].replica() == batch.replica()) {
                let rank = recordings[0].rank;
                if !batch.has_rank(rank) && !recordings.iter().any(|recording| recording.omits(chunk.step)) {
                    let lacking =
                        self.0.entry(rank).or_insert_with(|| Lacking { chunks: 0, example: example() });
                    lacking.chunks += 1;
                    if chunk.step < lacking.example.0 {
                        lacking.example = example();
                    }
                }
            }
        }
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = Problem<'_>> {
        self.0.iter().map(|(&rank, Lacking { chunks, example })| Problem::Disagreement {
            rank,
            chunks: *chunks,
            example: &example.1,
        })
    }
}
