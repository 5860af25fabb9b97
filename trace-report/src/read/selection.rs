//! Finds out that a filter keeps nothing, since an empty table would look like an answer.

use jiff::Timestamp;

use crate::model::time::local_time;
use crate::model::{Recording, Trace};

pub(crate) const NO_SUCH_REQUEST: &str = "no chunk has that request, and no request row. Give the id of its response or \
    its X-Request-Id, with PREFILL_TRACE_KEY set as the engine had it. A trace with no request rows knows only the \
    engine's own ids, which may have a prefix or suffix. Its rows may also have been unsampled, have expired, or be in \
    another run";

/// The cause and the fix, if the filter keeps nothing.
pub(crate) fn why_empty(trace: &Trace) -> Option<String> {
    let filter = &trace.filter;
    let inventories = trace.all_recordings().map(|recording| &recording.inventory);
    let mut keys = trace.selected().flat_map(|recording| recording.phase_stats.keys()).map(|&(key, _)| key);
    if filter.request.is_some() && !inventories.clone().any(|inventory| inventory.has_followed) {
        let window = if trace.is_partly_read() { "near the chosen steps or times, " } else { "" };
        return Some(format!("{window}{NO_SUCH_REQUEST}"));
    }
    if !filter.window.is_all_time()
        && trace.all_recordings().all(|recording| recording.phase_stats.is_empty())
    {
        let times = trace.all_recordings().flat_map(times_of_work);
        if !inventories.clone().any(|inventory| inventory.has_work_in_window) {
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
        let steps = inventories.filter_map(|inventory| inventory.sampled_steps.as_ref());
        let first = steps.clone().map(|steps| *steps.start()).min().unwrap_or(0);
        let last = steps.map(|steps| *steps.end()).max().unwrap_or(0);
        return Some(format!("--step and --skip-warmup leave no span; the steps run from {first} to {last}"));
    }
    if !filter.phases.is_empty() && !keys.any(|key| trace.shows(key)) {
        return Some(
            "--phase matches nothing; `report` without it lists the phases, and * stands for any text".into(),
        );
    }
    None
}

/// The first and the last.
fn times_of_work(recording: &Recording) -> impl Iterator<Item = Timestamp> + Clone {
    let ends = recording.inventory.work_ns.iter().flat_map(|work_ns| [*work_ns.start(), *work_ns.end()]);
    ends.filter_map(|host_ns| recording.time_of(host_ns))
}
