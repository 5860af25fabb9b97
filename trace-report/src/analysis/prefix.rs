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
        let mut sums = PrefixSums::default();
        sums.add(self, most);
        sums.ranges(self)
    }
}

/// Shortest prefixes first. In a long trace, the first portion says where the ranges meet.
#[derive(Default)]
pub(crate) struct PrefixSums(Vec<RangeSum>);

#[derive(Default)]
struct RangeSum {
    min_prefix_tokens: u64,
    max_prefix_tokens: u64,
    chunks: usize,
    new_tokens: f64,
    phases: HashMap<PhaseKey, PhaseSum>,
}

#[derive(Default)]
struct PhaseSum {
    count: u64,
    total_ms: f64,
    self_ms: f64,
}

impl PrefixSums {
    pub(crate) fn add(&mut self, trace: &Trace, most: usize) {
        let chunks = trace.selected().flat_map(|recording| {
            let is_counted = |chunk: &&Chunk| {
                let is_ordinary = !recording.is_first(chunk) && chunk.capture.is_none();
                chunk.is_selected && chunk.is_whole && chunk.has_prefill() && is_ordinary
            };
            recording.chunks.iter().filter(is_counted)
        });
        if self.0.is_empty() {
            let distinct: BTreeSet<_> = chunks.clone().map(|chunk| chunk.shape.longest_prefix).collect();
            let prefixes = Vec::from_iter(distinct);
            let count = most.min(prefixes.len());
            let starts = (0..count).map(|range| prefixes[(range * prefixes.len()).div_ceil(count)]);
            self.0.extend(
                starts.map(|min_prefix_tokens| RangeSum { min_prefix_tokens, ..RangeSum::default() }),
            );
        }
        for chunk in chunks {
            let later = self.0.partition_point(|range| range.min_prefix_tokens <= chunk.shape.longest_prefix);
            if let Some(range) = self.0.get_mut(later.saturating_sub(1)) {
                range.add(chunk);
            }
        }
    }

    pub(crate) fn ranges(&self, trace: &Trace) -> Vec<PrefixRange> {
        let describe = |range: &RangeSum| PrefixRange {
            min_prefix_tokens: range.min_prefix_tokens,
            max_prefix_tokens: range.max_prefix_tokens,
            chunks: range.chunks,
            new_tokens: range.new_tokens as u64,
            phases: range.costs(trace),
        };
        self.0.iter().map(describe).collect()
    }
}

impl RangeSum {
    fn add(&mut self, chunk: &Chunk) {
        self.min_prefix_tokens = self.min_prefix_tokens.min(chunk.shape.longest_prefix);
        self.max_prefix_tokens = self.max_prefix_tokens.max(chunk.shape.longest_prefix);
        self.chunks += 1;
        self.new_tokens += chunk.shape.tokens;
        for cost in &chunk.costs {
            let sum = self.phases.entry(cost.key).or_default();
            sum.count += u64::from(cost.count);
            sum.total_ms += f64::from(cost.total_ms);
            sum.self_ms += f64::from(cost.self_ms);
        }
    }

    fn costs(&self, trace: &Trace) -> Vec<PhaseCost> {
        let mut costs = Vec::new();
        for (&key, sum) in self.phases.iter().filter(|(key, _)| trace.shows(**key)) {
            let chunk_total = self.phases.get(&PhaseKey::new(Name::CHUNK_TOTAL, key.clock()));
            costs.push(PhaseCost {
                phase: trace.phase(key).into(),
                clock: key.clock(),
                count: sum.count,
                total_ms: sum.total_ms,
                self_ms: sum.self_ms,
                chunk_percent: chunk_total.and_then(|whole| percent(sum.total_ms, whole.total_ms)),
                ms_per_chunk: sum.total_ms / self.chunks as f64,
                ms_per_1k_tokens: (self.new_tokens > 0.0).then(|| 1e3 * sum.total_ms / self.new_tokens),
            });
        }
        costs.sort_by(|a, b| {
            a.clock.cmp(&b.clock).then(b.total_ms.total_cmp(&a.total_ms)).then(a.phase.cmp(&b.phase))
        });
        costs
    }
}
