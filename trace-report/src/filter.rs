//! Which part of a trace to analyse. Problems are always looked for in all of it.

use std::ops::RangeInclusive;

use trace_runtime::__private::request_hash;
use wildmatch::WildMatch;

use crate::model::Trace;
use crate::read::ReadError;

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

impl Trace {
    /// An empty table would look like an answer.
    pub(crate) fn refuse_empty_selection(&self) -> Result<(), ReadError> {
        let (filter, chunks) =
            (&self.filter, || self.recordings.iter().flat_map(|recording| &recording.chunks));
        let keys = || self.selected().flat_map(|recording| recording.cells.keys()).map(|&(key, _)| key);
        let cause = if filter.request.is_some() && chunks().all(|chunk| chunk.followed.is_none()) {
            "no chunk has that request. Give the id as the engine knows it, which may have a prefix or suffix, with \
             PREFILL_TRACE_KEY set as it was there. Its chunks may also have been unsampled, or have expired"
                .into()
        } else if self.selected().next().is_none() {
            format!("--rank matches nothing; the ranks are {:?}", Vec::from_iter(self.ranks()))
        } else if (!filter.steps.is_empty() || filter.skip_warmup > 0) && keys().next().is_none() {
            let steps = || chunks().map(|chunk| chunk.step);
            let (first, last) = (steps().min().unwrap_or(0), steps().max().unwrap_or(0));
            format!("--step and --skip-warmup leave no span; the steps run from {first} to {last}")
        } else if !filter.phases.is_empty() && !keys().any(|key| self.shows(key)) {
            "--phase matches nothing; `report` without it lists the phases, and * stands for any text".into()
        } else {
            return Ok(());
        };
        Err(ReadError::EmptySelection(cause))
    }
}
