//! Picks the chunks that keep each span's time, which is too much memory for all.
//!
//! They are those whose steps have the lowest hashes, so that every rank picks the same, from all over the run.

use std::collections::BinaryHeap;

use crate::model::Chunk;

const DETAILED_CHUNKS: usize = 16;
/// Each portion of a long trace needs its own, so about one step in this many is a candidate too.
const STEPS_PER_CANDIDATE: f64 = 32.0;

/// The lowest hashes so far.
#[derive(Default)]
pub(super) struct Detailed(BinaryHeap<u64>);

impl Detailed {
    /// Whether it may turn out to be one. `sample` is the share of steps that have spans.
    pub(super) fn is_candidate(&mut self, chunk: &Chunk, sample: f64) -> bool {
        let Some(hash) = hash(chunk) else { return false };
        self.0.push(hash);
        let is_among_lowest = self.0.len() <= DETAILED_CHUNKS || self.0.pop() != Some(hash);
        is_among_lowest || hash as f64 * STEPS_PER_CANDIDATE * sample < u64::MAX as f64
    }
}

/// Takes the details from all the other candidates.
pub(super) fn choose(chunks: &mut [Chunk]) {
    let mut candidates: Vec<_> = chunks.iter_mut().filter(|chunk| !chunk.layer_costs.is_empty()).collect();
    candidates.sort_by_cached_key(|chunk| hash(chunk));
    for chunk in candidates.into_iter().skip(DETAILED_CHUNKS) {
        chunk.layer_costs = Box::default();
    }
}

fn hash(chunk: &Chunk) -> Option<u64> {
    (chunk.is_selected && chunk.has_prefill()).then(|| fastrand::Rng::with_seed(chunk.step).u64(..))
}
