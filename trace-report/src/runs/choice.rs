//! Picks the run that `--run` names.

use super::launch::Launch;
use super::{local_time, timestamp};
use crate::error::ReadError;

/// Stands for the newest launch, unless a run has this very name.
const LATEST: &str = "latest";
const MAX_LISTED: usize = 20;

/// `wanted` is a name, `latest`, or a number that counts from the oldest launch.
pub(crate) fn choose<'a, 'b>(
    launches: &'a [Launch<'b>],
    wanted: Option<&str>,
) -> Result<&'a Launch<'b>, ReadError> {
    let named: Vec<_> =
        launches.iter().filter(|launch| wanted.is_none_or(|name| launch.name() == name)).collect();
    let numbered = match wanted {
        Some(LATEST) => launches.last(),
        _ => wanted.and_then(|number| launches.get(number.parse::<usize>().ok()?.checked_sub(1)?)),
    };
    let problem = match (&named[..], numbered) {
        (&[only], _) | (&[], Some(only)) => return Ok(only),
        ([], None) => format!("there is no run {:?}", wanted.unwrap_or_default()),
        (several, _) => format!("these files hold {} runs", several.len()),
    };
    let describe = |(at, launch): (usize, &Launch<'_>)| {
        let started =
            timestamp(launch.first().open.unix_ns).map(|time| format!(", started {}", local_time(time)));
        let alias = if at + 1 == launches.len() { " (or --run latest)" } else { "" };
        let ranks = launch.ranks().len();
        format!(
            "  --run {}  {:?}, {ranks} rank(s){}{alias}",
            at + 1,
            launch.name(),
            started.unwrap_or_default()
        )
    };
    let mut choices: Vec<_> = launches.iter().enumerate().rev().take(MAX_LISTED).map(describe).collect();
    if launches.len() > MAX_LISTED {
        choices.push(format!(
            "  and {} older; `prefill-trace runs` lists them all",
            launches.len() - MAX_LISTED
        ));
    }
    Err(ReadError::WhichRun { problem, choices: choices.join("\n") })
}
