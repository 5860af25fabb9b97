//! Finds out that a filter keeps nothing, since an empty table would look like an answer.

use crate::model::Trace;

/// The cause and the fix, if the filter keeps nothing.
pub(super) fn why_empty(trace: &Trace) -> Option<String> {
    let filter = &trace.filter;
    let chunks = trace.recordings.iter().flat_map(|recording| &recording.chunks);
    let mut keys = trace.selected().flat_map(|recording| recording.phase_stats.keys()).map(|&(key, _)| key);
    if filter.request.is_some() && chunks.clone().all(|chunk| chunk.followed.is_none()) {
        return Some(
            "no chunk has that request. Give the id as the engine knows it, which may have a prefix or suffix, with \
             PREFILL_TRACE_KEY set as it was there. Its chunks may also have been unsampled, or have expired"
                .into(),
        );
    }
    if trace.selected().next().is_none() {
        return Some(format!("--rank matches nothing; the ranks are {:?}", Vec::from_iter(trace.ranks())));
    }
    let limits_steps = !filter.steps.is_empty() || filter.skip_warmup > 0;
    if limits_steps && keys.clone().next().is_none() {
        let steps = chunks.map(|chunk| chunk.step);
        let first = steps.clone().min().unwrap_or(0);
        let last = steps.max().unwrap_or(0);
        return Some(format!("--step and --skip-warmup leave no span; the steps run from {first} to {last}"));
    }
    if !filter.phases.is_empty() && !keys.any(|key| trace.shows(key)) {
        return Some(
            "--phase matches nothing; `report` without it lists the phases, and * stands for any text".into(),
        );
    }
    None
}
