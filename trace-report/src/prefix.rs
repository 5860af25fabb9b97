//! How each phase's cost changes as the prefix grows.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use crate::model::{Clock, Recording, Trace};
use crate::phases::shares;

const RANGES: usize = 4;

/// The chunks whose longest prefix lies in a range.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PrefixRange {
    /// The shortest of their prefixes.
    pub min_prefix_tokens: u64,
    /// The longest of their prefixes.
    pub max_prefix_tokens: u64,
    /// What each phase costs in them.
    pub phases: Vec<PhaseCost>,
}

/// A phase's mean time in a chunk, on a rank.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseCost {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// The mean time.
    pub ms_per_chunk: f64,
}

/// A step's prefix, if the step counts. A rank's first chunk loads kernels and fills caches, which
/// on a GPU takes longer than the work, and would hide any growth.
fn prefix_of(recording: &Recording, step: u64) -> Option<u64> {
    let (first, chunk) = (*recording.chunks.keys().next()?, recording.chunks.get(&step)?);
    (step != first && !chunk.identity.is_empty()).then_some(chunk.longest_prefix)
}

impl Trace {
    /// Up to four ranges, with about as many distinct prefixes in each. Each rank's first chunk is
    /// left out, and so are steps that only decode.
    pub(crate) fn by_prefix(&self) -> Vec<PrefixRange> {
        let chunks = || {
            let recordings = self.recordings.iter();
            recordings
                .flat_map(|recording| recording.chunks.keys().filter_map(|&step| prefix_of(recording, step)))
        };
        let prefixes: Vec<_> = chunks().collect::<BTreeSet<_>>().into_iter().collect();
        let count = RANGES.min(prefixes.len());
        let range_of: HashMap<_, _> =
            prefixes.iter().enumerate().map(|(at, &prefix)| (prefix, at * count / prefixes.len())).collect();

        let mut totals = vec![BTreeMap::<_, f64>::new(); count];
        for recording in &self.recordings {
            for share in shares(recording) {
                if let Some(prefix) = share.span.step.and_then(|step| prefix_of(recording, step)) {
                    let phase = (&*share.span.phase, share.span.clock);
                    *totals[range_of[&prefix]].entry(phase).or_default() += share.total_ms;
                }
            }
        }
        let describe = |(range, totals): (usize, BTreeMap<(&str, Clock), f64>)| {
            let own: Vec<_> = chunks().filter(|prefix| range_of[prefix] == range).collect();
            let cost = |((phase, clock), ms): ((&str, Clock), f64)| PhaseCost {
                phase: phase.into(),
                clock,
                ms_per_chunk: ms / own.len() as f64,
            };
            PrefixRange {
                min_prefix_tokens: own.iter().copied().min().unwrap_or(0),
                max_prefix_tokens: own.iter().copied().max().unwrap_or(0),
                phases: totals.into_iter().map(cost).collect(),
            }
        };
        totals.into_iter().enumerate().map(describe).collect()
    }
}
