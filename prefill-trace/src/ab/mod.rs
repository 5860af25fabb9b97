//! `prefill-trace ab`: runs a command with tracing off and on, in pairs.

mod comparison;
mod provenance;
mod secrets;

use std::io::Write;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cli_support::say;
use regex_lite::Regex;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::launch::{self, Launch};
use comparison::Comparison;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many pairs to measure
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    repeats: u32,
    /// How many pairs to run first, unmeasured
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    warmups: u32,
    /// Picks the arm that goes first; the order then alternates
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Measure a cost that the command prints, not its time: a regex whose first group is the number
    #[arg(long, value_name = "REGEX")]
    metric: Option<Regex>,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    launch: launch::Options,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Arm {
    Off,
    On,
}

#[derive(Serialize)]
struct Run {
    arm: Arm,
    pair: u32,
    warmup: bool,
    seconds: f64,
    /// What is compared: the seconds, or the command's own figure.
    value: f64,
    stdout_sha256: String,
    /// What kept an on run's trace from being complete.
    trace_problems: Vec<String>,
}

pub(crate) fn compare(options: &Options) -> Result<Comparison> {
    let mut launch = Launch::new(&options.launch)?;
    ensure!(
        launch.config.is_on != Some(false),
        "the env file has PREFILL_TRACE=0, so there is no on arm; set it to 1"
    );
    launch.instrument(&options.launch)?;
    let (pairs, mut runs) = (options.warmups + options.repeats, Vec::new());
    for pair in 0..pairs {
        // Whatever going first is worth, both arms get it about equally often.
        let is_off_first = (options.seed ^ u64::from(pair)).is_multiple_of(2);
        for arm in if is_off_first { [Arm::Off, Arm::On] } else { [Arm::On, Arm::Off] } {
            let (name, kind) = (
                if arm == Arm::On { "on" } else { "off" },
                if pair < options.warmups { " (warm-up)" } else { "" },
            );
            let _ = write!(std::io::stderr(), "[{}/{}] {name}{kind} ... ", runs.len() + 1, 2 * pairs);
            let run = run_once(&launch, options, arm, pair).inspect_err(|_| say(""));
            let run = run.with_context(|| format!("with tracing {name}"))?;
            let figure = options.metric.as_ref().map(|_| format!(", figure {}", run.value));
            say(format_args!("{:.3} s{}", run.seconds, figure.unwrap_or_default()));
            runs.push(run);
        }
    }
    Ok(Comparison::new(runs, options, provenance::of(&launch, options)))
}

fn run_once(launch: &Launch, options: &Options, arm: Arm, pair: u32) -> Result<Run> {
    let (traces, began) = (tempfile::tempdir()?, Instant::now());
    let finished = launch.run((arm == Arm::On).then(|| traces.path()), |command| {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    })?;
    let output = &finished.output;
    let (seconds, stderr) = (began.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    let last_lines =
        || stderr.lines().skip(stderr.lines().count().saturating_sub(20)).collect::<Vec<_>>().join("\n");
    ensure!(
        output.status.success(),
        "the command exited with {}:\n{}",
        launch::exit_code(output.status),
        last_lines()
    );

    let (mut digest, mut figure) = (Sha256::new(), None);
    let figure_in =
        |line: &str| Some(options.metric.as_ref()?.captures(line)?.get(1)?.as_str().parse::<f64>().ok());
    for line in output.stdout.split_inclusive(|&byte| byte == b'\n') {
        // A line with the figure differs from run to run, and is no part of the output.
        match figure_in(String::from_utf8_lossy(line).trim_end()) {
            Some(found) => figure = found,
            None => digest.update(line),
        }
    }
    let figure = figure
        .or_else(|| stderr.lines().rev().find_map(figure_in)?)
        .filter(|figure| figure.is_finite() && *figure > 0.0);
    let value = match &options.metric {
        Some(metric) => figure.with_context(|| {
            format!("no line gives a positive number for the first group of `{metric}`; correct --metric")
        })?,
        None => seconds,
    };
    let trace_problems = match (arm, launch.read_trace(&launch::trace_files(traces.path()), &finished)) {
        (Arm::Off, _) => Vec::new(),
        (Arm::On, Ok(trace)) => trace.problems(),
        (Arm::On, Err(error)) if launch.overlay.is_some() => return Err(error),
        (Arm::On, Err(error)) => vec![format!("{error:#}")],
    };
    let stdout_sha256 = trace_runtime::__private::hex(&digest.finalize());
    Ok(Run { arm, pair, warmup: pair < options.warmups, seconds, value, stdout_sha256, trace_problems })
}
