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
    Err(ReadError::WhichRun { problem, choices: choices(launches) })
}

/// A line for each launch, newest first.
fn choices(launches: &[Launch<'_>]) -> String {
    let mut lines = Vec::new();
    for (index, launch) in launches.iter().enumerate().rev().take(MAX_LISTED) {
        let number = index + 1;
        let mut line = format!("  --run {number}  {:?}, {} rank(s)", launch.name(), launch.ranks().len());
        if let Some(time) = timestamp(launch.first().open.unix_ns) {
            line += &format!(", started {}", local_time(time));
        }
        if number == launches.len() {
            line += " (or --run latest)";
        }
        lines.push(line);
    }
    if launches.len() > MAX_LISTED {
        let older = launches.len() - MAX_LISTED;
        lines.push(format!("  and {older} older; `prefill-trace runs` lists them all"));
    }
    lines.join("\n")
}
