//! Which part of a trace to analyse. Problems are always looked for in all of it.

use std::ops::RangeInclusive;

use trace_runtime::__private::request_hash;
use wildmatch::WildMatch;

/// Which spans to analyse. The default keeps all, and so does an empty list.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Phase names, in which `*` stands for any text.
    pub phases: Vec<String>,
    /// Ranks.
    pub ranks: Vec<RangeInclusive<u64>>,
    /// Steps. Those of flat rows count each rank's chunks from 0.
    pub steps: Vec<RangeInclusive<u64>>,
    /// How many of each rank's first chunks to leave out.
    pub skip_warmup: u64,
    /// Keeps the chunks of the request with this id, or this hash.
    pub request: Option<String>,
    /// The `PREFILL_TRACE_KEY` that the engine had.
    pub key: Option<Vec<u8>>,
}

fn is_among(ranges: &[RangeInclusive<u64>], number: u64) -> bool {
    ranges.is_empty() || ranges.iter().any(|range| range.contains(&number))
}

impl Filter {
    pub(crate) fn keeps_phase(&self, phase: &str) -> bool {
        self.phases.is_empty() || self.phases.iter().any(|pattern| WildMatch::new(pattern).matches(phase))
    }

    pub(crate) fn keeps_rank(&self, rank: u32) -> bool {
        is_among(&self.ranks, rank.into())
    }

    pub(crate) fn keeps_step(&self, step: u64) -> bool {
        is_among(&self.steps, step)
    }

    pub(crate) fn keeps_spans_outside_chunks(&self) -> bool {
        self.steps.is_empty() && self.request.is_none()
    }

    /// What the followed request may be called in a run's rows.
    pub(crate) fn request_names(&self, run: &str) -> Option<[String; 2]> {
        self.request.as_ref().map(|id| [request_hash(run, self.key.as_deref(), id), id.clone()])
    }
}
