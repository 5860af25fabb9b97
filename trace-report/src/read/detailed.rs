//! Picks the chunks that keep each span's time, which is too much memory for all.

use std::collections::BinaryHeap;

use crate::model::Chunk;

const DETAILED_CHUNKS: usize = 16;

/// The chunks whose steps have the lowest hashes, so that every rank picks the same, from all over the run.
#[derive(Default)]
pub(super) struct Detailed(BinaryHeap<(u64, usize)>);

impl Detailed {
    /// Whether the chunk at this index is one. Another may lose its details for it.
    pub(super) fn admits(&mut self, index: usize, chunks: &mut [Chunk]) -> bool {
        let chunk = &chunks[index];
        if !(chunk.is_selected && chunk.has_prefill()) {
            return false;
        }
        self.0.push((fastrand::Rng::with_seed(chunk.step).u64(..), index));
        if self.0.len() <= DETAILED_CHUNKS {
            return true;
        }
        let Some((_, dropped)) = self.0.pop() else { return true };
        chunks[dropped].layer_costs = Box::default();
        dropped != index
    }
}
