//! Picks the run that `--run`, `--since` and `--until` name.

use super::launch::Launch;
use crate::error::ReadError;
use crate::model::time::{Window, local_time, timestamp};

/// Stands for the newest launch, unless a run has this very name.
pub(crate) const LATEST: &str = "latest";
const MAX_LISTED: usize = 20;

/// The indices of the launches that ran in the window. There is at least one, if there is any launch.
pub(crate) fn in_window(launches: &[Launch<'_>], window: Window) -> Result<Vec<usize>, ReadError> {
    let is_dated = |launch: &Launch<'_>| launch.first().open.unix_ns > 0;
    let is_inside = |launch: &Launch<'_>| {
        let end_ns = if launch.is_alive() { u64::MAX } else { launch.end_ns() };
        // Flat rows do not say when their launch ran.
        !is_dated(launch) || window.overlaps(launch.first().start_ns, end_ns)
    };
    let inside: Vec<_> = (0..launches.len()).filter(|&index| is_inside(&launches[index])).collect();
    if !inside.is_empty() || launches.is_empty() {
        return Ok(inside);
    }
    let all = choices(launches, &Vec::from_iter(0..launches.len()));
    Err(ReadError::EmptySelection(format!(
        "nothing ran {window}; change --since or --until. The runs are:\n{all}"
    )))
}

/// `wanted` is a name or `latest`, which pick among `candidates`, or a number that counts from the oldest of
/// all launches. Returns an index into `launches`.
pub(crate) fn choose_among(
    launches: &[Launch<'_>],
    candidates: &[usize],
    wanted: Option<&str>,
) -> Result<usize, ReadError> {
    let is_named = |index: &usize| wanted.is_none_or(|name| launches[*index].name() == name);
    let named: Vec<_> = candidates.iter().copied().filter(is_named).collect();
    let numbered = match wanted {
        Some(LATEST) => candidates.last().copied(),
        _ => wanted.and_then(|number| number.parse::<usize>().ok()?.checked_sub(1)),
    };
    let problem = match (&named[..], numbered.filter(|&index| index < launches.len())) {
        (&[only], _) | (&[], Some(only)) => return Ok(only),
        ([], None) => format!("there is no run {:?}", wanted.unwrap_or_default()),
        (several, _) => format!("these files hold {} runs", several.len()),
    };
    Err(ReadError::WhichRun { problem, choices: choices(launches, candidates) })
}

/// A line for each of the listed launches, newest first.
fn choices(launches: &[Launch<'_>], listed: &[usize]) -> String {
    let mut lines = Vec::new();
    for &index in listed.iter().rev().take(MAX_LISTED) {
        let launch = &launches[index];
        let number = index + 1;
        let mut line = format!("  --run {number}  {:?}, {} rank(s)", launch.name(), launch.ranks().len());
        if let Some(time) = timestamp(launch.first().open.unix_ns) {
            line += &format!(", started {}", local_time(time));
        }
        if listed.last() == Some(&index) {
            line += " (or --run latest)";
        }
        lines.push(line);
    }
    if listed.len() > MAX_LISTED {
        let older = listed.len() - MAX_LISTED;
        lines.push(format!("  and {older} older; `prefill-trace runs` lists them all"));
    }
    lines.join("\n")
}
