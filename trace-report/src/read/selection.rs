//! Refuses a filter that keeps nothing.

use crate::error::ReadError;
use crate::model::Trace;

impl Trace {
    /// An empty table would look like an answer.
    pub(crate) fn refuse_empty_selection(&self) -> Result<(), ReadError> {
        let (filter, chunks) =
            (&self.filter, || self.recordings.iter().flat_map(|recording| &recording.chunks));
        let keys = || self.selected().flat_map(|recording| recording.phase_stats.keys()).map(|&(key, _)| key);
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
