//! Each phase's cost in chunks with short and with long prefixes.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::Serialize;

use crate::model::{Chunk, Clock, PhaseKey, Trace};
use crate::statistics::percent;

/// The chunks whose longest prefix lies in a range.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PrefixRange {
    /// The shortest of their prefixes.
    pub min_prefix_tokens: u64,
    /// The longest of their prefixes.
    pub max_prefix_tokens: u64,
    /// How many they are. Each rank's counts.
    pub chunks: usize,
    /// What each phase costs in them, costliest first.
    pub phases: Vec<PhaseCost>,
}

/// A phase's time in a range of prefixes.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseCost {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// How many spans there are.
    pub count: u64,
    /// Their time over all ranks.
    pub total_ms: f64,
    /// The part that no child covers.
    pub self_ms: f64,
    /// Their time as a share of `chunk.total` on the same clock.
    pub chunk_percent: Option<f64>,
    /// The mean time in a chunk, on a rank.
    pub ms_per_chunk: f64,
}

impl Trace {
    /// Up to `most` ranges, with about as many distinct prefixes in each. Each rank's first chunk is left
    /// out, since on a GPU its set-up takes longer than the work and would hide any growth.
    pub fn by_prefix(&self, most: usize) -> Vec<PrefixRange> {
        let counted = self.selected().flat_map(|recording| {
            let counts = |chunk: &&Chunk| chunk.is_selected && chunk.is_whole && !chunk.identity.is_empty();
            recording.chunks.iter().filter(counts).filter(|chunk| !recording.is_first(chunk))
        });
        let prefixes =
            Vec::from_iter(counted.clone().map(|chunk| chunk.shape.longest_prefix).collect::<BTreeSet<_>>());
        let count = most.min(prefixes.len());
        let describe = |range: usize| {
            let [first, stop] = [range, range + 1].map(|range| (range * prefixes.len()).div_ceil(count));
            let (min_prefix_tokens, max_prefix_tokens) = (prefixes[first], prefixes[stop - 1]);
            let is_inside = |chunk: &&Chunk| {
                (min_prefix_tokens..=max_prefix_tokens).contains(&chunk.shape.longest_prefix)
            };
            let inside = counted.clone().filter(is_inside);
            PrefixRange {
                min_prefix_tokens,
                max_prefix_tokens,
                chunks: inside.clone().count(),
                phases: self.costs_in(inside),
            }
        };
        (0..count).map(describe).collect()
    }

    fn costs_in<'a>(&self, chunks: impl Iterator<Item = &'a Chunk> + Clone) -> Vec<PhaseCost> {
        let (mut sums, mut chunk_ms) = (HashMap::<PhaseKey, (u64, f64, f64)>::default(), [0.0; 2]);
        for cost in chunks.clone().flat_map(|chunk| &chunk.costs) {
            let sum = sums.entry(cost.key).or_default();
            *sum = (
                sum.0 + u64::from(cost.count),
                sum.1 + f64::from(cost.total_ms),
                sum.2 + f64::from(cost.self_ms),
            );
            chunk_ms[cost.key.clock() as usize] +=
                if cost.key.is_chunk_total() { cost.total_ms.into() } else { 0.0 };
        }
        let chunks = chunks.count() as f64;
        let cost = |(key, (count, total_ms, self_ms)): (PhaseKey, _)| PhaseCost {
            phase: self.phase(key).into(),
            clock: key.clock(),
            count,
            total_ms,
            self_ms,
            chunk_percent: percent(total_ms, chunk_ms[key.clock() as usize]),
            ms_per_chunk: total_ms / chunks,
        };
        let mut costs: Vec<_> = sums.into_iter().filter(|(key, _)| self.shows(*key)).map(cost).collect();
        costs.sort_by(|a, b| {
            a.clock.cmp(&b.clock).then(b.total_ms.total_cmp(&a.total_ms)).then(a.phase.cmp(&b.phase))
        });
        costs
    }
}
