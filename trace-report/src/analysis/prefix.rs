//! Each phase's cost in chunks with short and with long prefixes.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::Serialize;

use crate::model::names::Name;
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
    /// Their new tokens, decodes included.
    pub new_tokens: u64,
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
    /// The time for 1,000 new tokens, on a rank. Unlike a chunk's, it does not fall where chunks are small.
    pub ms_per_1k_tokens: Option<f64>,
}

impl Trace {
    /// Up to `most` ranges, with about as many distinct prefixes in each. Each rank's first chunk is left
    /// out, since on a GPU its set-up takes longer than the work and would hide any growth.
    pub fn by_prefix(&self, most: usize) -> Vec<PrefixRange> {
        let chunks = self.selected().flat_map(|recording| {
            let is_counted = |chunk: &&Chunk| {
                let is_ordinary = !recording.is_first(chunk) && chunk.capture.is_none();
                chunk.is_selected && chunk.is_whole && chunk.has_prefill() && is_ordinary
            };
            recording.chunks.iter().filter(is_counted)
        });
        let distinct: BTreeSet<_> = chunks.clone().map(|chunk| chunk.shape.longest_prefix).collect();
        let prefixes = Vec::from_iter(distinct);
        let count = most.min(prefixes.len());
        let start_of = |range: usize| (range * prefixes.len()).div_ceil(count);
        let describe = |range: usize| {
            let min_prefix_tokens = prefixes[start_of(range)];
            let max_prefix_tokens = prefixes[start_of(range + 1) - 1];
            let is_inside = |chunk: &&Chunk| {
                (min_prefix_tokens..=max_prefix_tokens).contains(&chunk.shape.longest_prefix)
            };
            let inside: Vec<_> = chunks.clone().filter(is_inside).collect();
            let new_tokens: f64 = inside.iter().map(|chunk| chunk.shape.tokens).sum();
            PrefixRange {
                min_prefix_tokens,
                max_prefix_tokens,
                chunks: inside.len(),
                new_tokens: new_tokens as u64,
                phases: costs_in(self, &inside, new_tokens),
            }
        };
        (0..count).map(describe).collect()
    }
}

fn costs_in(trace: &Trace, chunks: &[&Chunk], new_tokens: f64) -> Vec<PhaseCost> {
    #[derive(Default)]
    struct Sum {
        count: u64,
        total_ms: f64,
        self_ms: f64,
    }
    let mut sums = HashMap::<PhaseKey, Sum>::default();
    for cost in chunks.iter().flat_map(|chunk| &chunk.costs) {
        let sum = sums.entry(cost.key).or_default();
        sum.count += u64::from(cost.count);
        sum.total_ms += f64::from(cost.total_ms);
        sum.self_ms += f64::from(cost.self_ms);
    }
    let mut costs = Vec::new();
    for (&key, sum) in sums.iter().filter(|(key, _)| trace.shows(**key)) {
        let chunk_total = sums.get(&PhaseKey::new(Name::CHUNK_TOTAL, key.clock()));
        costs.push(PhaseCost {
            phase: trace.phase(key).into(),
            clock: key.clock(),
            count: sum.count,
            total_ms: sum.total_ms,
            self_ms: sum.self_ms,
            chunk_percent: chunk_total.and_then(|whole| percent(sum.total_ms, whole.total_ms)),
            ms_per_chunk: sum.total_ms / chunks.len() as f64,
            ms_per_1k_tokens: (new_tokens > 0.0).then(|| 1e3 * sum.total_ms / new_tokens),
        });
    }
    costs.sort_by(|a, b| {
        a.clock.cmp(&b.clock).then(b.total_ms.total_cmp(&a.total_ms)).then(a.phase.cmp(&b.phase))
    });
    costs
}
