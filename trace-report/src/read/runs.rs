//! Tells runs apart, so that a folder that was used twice is never read as one trace.

use std::collections::HashMap;
use std::path::PathBuf;

use super::ReadError;
use crate::model::Recording;

const MOST_LISTED: usize = 50;

pub(super) fn choose(
    recordings: Vec<Recording>,
    wanted: Option<&str>,
    files: &[PathBuf],
) -> Result<Vec<Recording>, ReadError> {
    let mut runs = split(recordings);
    let named: Vec<_> =
        (0..runs.len()).filter(|&at| wanted.is_none_or(|name| runs[at][0].run == name)).collect();
    let numbered = wanted.and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
    let problem = match (&named[..], numbered) {
        (&[only], _) => return Ok(runs.swap_remove(only)),
        ([], Some(at)) if at < runs.len() => return Ok(runs.swap_remove(at)),
        ([], _) => format!("there is no run {:?}", wanted.unwrap_or_default()),
        (several, _) => format!("these files hold {} runs", several.len()),
    };
    let describe = |(at, run): (usize, &Vec<Recording>)| {
        let file = files[run[0].stretches[0].file].file_name().unwrap_or_default().display();
        format!("  --run {}  {:?}, {} rank(s), such as {file}", at + 1, run[0].run, run.len())
    };
    Err(ReadError::WhichRun {
        problem,
        choices: runs.iter().enumerate().map(describe).take(MOST_LISTED).collect::<Vec<_>>().join("\n"),
    })
}

/// Oldest first. A rank that starts after its earlier recording ended begins another launch. One
/// that overlaps it is a forked child.
fn split(mut recordings: Vec<Recording>) -> Vec<Vec<Recording>> {
    recordings.sort_by_key(|recording| (lifetime(recording).0, recording.rank));
    let mut runs: Vec<Vec<Recording>> = Vec::new();
    // For each name: its latest run, and when each rank of that ended.
    let mut latest = HashMap::<String, (usize, HashMap<u32, u64>)>::new();
    for recording in recordings {
        let (start, end) = lifetime(&recording);
        let (place, ends) = latest.entry(recording.run.clone()).or_insert((runs.len(), HashMap::new()));
        if ends.get(&recording.rank).is_some_and(|&ended| start >= ended) {
            (*place, *ends) = (runs.len(), HashMap::new());
        }
        ends.entry(recording.rank).and_modify(|ended| *ended = end.max(*ended)).or_insert(end);
        runs.resize_with(runs.len().max(*place + 1), Vec::new);
        runs[*place].push(recording);
    }
    runs.iter_mut().for_each(|run| run.sort_by_key(|recording| recording.rank));
    runs
}

/// In Unix nanoseconds.
fn lifetime(recording: &Recording) -> (u64, u64) {
    let Some(open) = &recording.open else { return (0, 0) };
    let closed_ns = recording.close.as_ref().and_then(|close| close.pt_host_end_ns);
    let length = closed_ns.unwrap_or(recording.last_host_ns).saturating_sub(open.host_start_ns);
    (open.unix_ns, open.unix_ns.saturating_add(length))
}
