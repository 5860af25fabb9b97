//! One run of the command: its cost, a hash of its output, and whether its trace is complete.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use regex_lite::Regex;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Options;
use crate::launch::child::exit_code;
use crate::launch::{Launch, Streams};
use crate::trace_folder;

const MAX_SHOWN_STDERR_LINES: usize = 20;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Arm {
    Off,
    On,
}

#[derive(Serialize)]
pub(super) struct Run {
    pub(super) arm: Arm,
    pub(super) pair: u32,
    pub(super) warmup: bool,
    pub(super) seconds: f64,
    /// What is compared: the seconds, or the command's own figure.
    pub(super) value: f64,
    pub(super) stdout_sha256: String,
    /// What kept an on run's trace from being complete.
    pub(super) trace_problems: Vec<String>,
}

pub(super) fn run_once(launch: &Launch, options: &Options, arm: Arm, pair: u32) -> Result<Run> {
    let traces = tempfile::tempdir()?;
    let began = Instant::now();
    let finished = launch.run((arm == Arm::On).then(|| traces.path()), Streams::Captured)?;
    let seconds = began.elapsed().as_secs_f64();

    let output = &finished.output;
    let stderr = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        let lines: Vec<_> = stderr.lines().collect();
        let last_lines = &lines[lines.len().saturating_sub(MAX_SHOWN_STDERR_LINES)..];
        bail!("the command exited with {}:\n{}", exit_code(output.status), last_lines.join("\n"));
    }
    let value = match &options.metric {
        Some(metric) => {
            last_figure(metric, &String::from_utf8_lossy(&output.stdout), &stderr).with_context(|| {
                format!("no line gives a positive number for the first group of `{metric}`; correct --metric")
            })?
        }
        None => seconds,
    };
    let trace_problems = match arm {
        Arm::Off => Vec::new(),
        Arm::On => match launch.read_trace(&trace_folder::files(traces.path()), &finished) {
            Ok(trace) => trace.problems(),
            Err(error) if launch.overlay.is_some() => return Err(error),
            Err(error) => vec![format!("{error:#}")],
        },
    };
    let stdout_sha256 = output_hash(&output.stdout, options.metric.as_ref());
    Ok(Run { arm, pair, warmup: pair < options.warmups, seconds, value, stdout_sha256, trace_problems })
}

/// The text of the metric's first group.
fn figure_in<'a>(metric: &Regex, line: &'a str) -> Option<&'a str> {
    Some(metric.captures(line)?.get(1)?.as_str())
}

/// The last figure on stdout, or else on stderr, if it is a positive number.
fn last_figure(metric: &Regex, stdout: &str, stderr: &str) -> Option<f64> {
    let on_stdout = stdout.lines().rev().find_map(|line| figure_in(metric, line.trim_end()));
    let on_stderr = stderr.lines().rev().find_map(|line| figure_in(metric, line));
    let figure = [on_stdout, on_stderr].into_iter().flatten().find_map(|text| text.parse::<f64>().ok());
    figure.filter(|figure| figure.is_finite() && *figure > 0.0)
}

/// A line with the figure differs from run to run, and so is left out.
fn output_hash(stdout: &[u8], metric: Option<&Regex>) -> String {
    let mut digest = Sha256::new();
    for line in stdout.split_inclusive(|&byte| byte == b'\n') {
        let text = String::from_utf8_lossy(line);
        if metric.is_none_or(|metric| figure_in(metric, text.trim_end()).is_none()) {
            digest.update(line);
        }
    }
    trace_runtime::__private::hex(&digest.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metric() -> Regex {
        Regex::new("took (.+) ms$").unwrap()
    }

    #[test]
    fn the_last_figure_counts_and_stdout_comes_before_stderr() {
        assert_eq!(last_figure(&metric(), "took 1 ms\ntook 2.5 ms \ndone\n", "took 9 ms"), Some(2.5));
        assert_eq!(last_figure(&metric(), "done\n", "took 8 ms\ntook 9 ms\n"), Some(9.0));
        assert_eq!(last_figure(&metric(), "took 0 ms\n", ""), None);
    }

    #[test]
    fn lines_with_a_figure_are_no_part_of_the_output() {
        // The SHA-256 of "abc", from FIPS 180.
        let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(output_hash(b"took 3 ms\nabc", Some(&metric())), abc);
        assert_ne!(output_hash(b"took 3 ms\nabc", None), abc);
    }
}
