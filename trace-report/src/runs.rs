//! Tells runs apart, so that a folder that was used twice is never read as one trace.

use crate::model::Recording;
use crate::read::ReadError;

pub(crate) fn choose(recordings: Vec<Recording>, wanted: Option<&str>) -> Result<Vec<Recording>, ReadError> {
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
        let file = run[0].path.file_name().unwrap_or_default().display();
        format!("  --run {}  {:?}, {} file(s), such as {file}", at + 1, run[0].run, run.len())
    };
    Err(ReadError::WhichRun {
        problem,
        choices: runs.iter().enumerate().map(describe).collect::<Vec<_>>().join("\n"),
    })
}

/// Oldest first. A rank that starts after its earlier recording ended begins another launch. One
/// that overlaps it is a forked child.
fn split(mut recordings: Vec<Recording>) -> Vec<Vec<Recording>> {
    recordings.sort_by_key(|recording| (lifetime(recording).0, recording.rank));
    let mut runs: Vec<Vec<Recording>> = Vec::new();
    for recording in recordings {
        let continues = |run: &&mut Vec<Recording>| {
            let same_rank = run.iter().filter(|other| other.rank == recording.rank);
            same_rank.map(|other| lifetime(other).1).max().is_none_or(|end| lifetime(&recording).0 < end)
        };
        match runs.iter_mut().rfind(|run| run[0].run == recording.run).filter(continues) {
            Some(run) => run.push(recording),
            None => runs.push(vec![recording]),
        }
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
