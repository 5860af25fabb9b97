//! Finds out that a filter keeps nothing, since an empty table would look like an answer.

use jiff::Timestamp;

use crate::model::time::local_time;
use crate::model::{Recording, Trace};

pub(crate) const NO_SUCH_REQUEST: &str = "no chunk has that request, and no request row. Give the id of its response or \
    its X-Request-Id, with PREFILL_TRACE_KEY set as the engine had it. A trace with no request rows knows only the \
    engine's own ids, which may have a prefix or suffix. Its rows may also have been unsampled, have expired, or be in \
    another run";

/// The cause and the fix, if the filter keeps nothing.
pub(super) fn why_empty(trace: &Trace) -> Option<String> {
    let filter = &trace.filter;
    let chunks = trace.recordings.iter().flat_map(|recording| &recording.chunks);
    let mut keys = trace.selected().flat_map(|recording| recording.phase_stats.keys()).map(|&(key, _)| key);
    if let Some(followed) = filter.followed(&trace.run)
        && chunks.clone().all(|chunk| chunk.followed.is_none())
        && !trace.all_recordings().flat_map(|recording| &recording.requests).any(|row| followed.is_in(row))
    {
        return Some(NO_SUCH_REQUEST.into());
    }
    if !filter.window.is_all_time()
        && trace.all_recordings().all(|recording| recording.phase_stats.is_empty())
    {
        let times = trace.all_recordings().flat_map(times_of_work);
        if !times.clone().any(|time| filter.window.contains(Some(time))) {
            let work = match times.clone().min().zip(times.max()) {
                Some((first, last)) => {
                    format!("it has work from {} to {}", local_time(first), local_time(last))
                }
                None => "it has none at any time".into(),
            };
            return Some(format!("the run has no chunk or request {}; {work}", filter.window));
        }
    }
    if !filter.ranks.is_empty() && trace.selected().next().is_none() {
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

fn times_of_work(recording: &Recording) -> impl Iterator<Item = Timestamp> + Clone {
    let chunks = recording.chunks.iter().map(|chunk| chunk.begin_ns);
    let requests = recording.requests.iter().map(|row| row.host_start_ns);
    chunks.chain(requests).filter_map(|host_ns| recording.time_of(host_ns))
}
