//! `prefill-trace ab`: runs a command with tracing off and on, in pairs.
//!
//! `measurement` makes one run, `statistics` and `comparison` say what the runs show, and `provenance`
//! records what was run, without its `secrets`.

mod comparison;
mod measurement;
mod provenance;
mod secrets;
mod statistics;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use cli_support::{Answer, say};
use regex_lite::Regex;

use crate::launch::{self, Launch};
use comparison::Comparison;
use measurement::{Arm, Run, run_once};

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
    json: bool,
    #[command(flatten)]
    launch: launch::Options,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let mut launch = Launch::new(&options.launch)?;
    ensure!(
        launch.config.is_on != Some(false),
        "the env file has PREFILL_TRACE=0, so there is no on arm; set it to 1"
    );
    launch.instrument(&options.launch)?;
    let runs = run_pairs(&launch, options)?;
    let comparison = Comparison::new(runs, options, provenance::of(&launch, options));
    let answer = Answer::new(&comparison, options.json, || comparison.to_string())?;
    Ok(answer.failing_if(comparison.outputs_identical == Some(false)))
}

/// Shows its progress on stderr.
fn run_pairs(launch: &Launch, options: &Options) -> Result<Vec<Run>> {
    let pairs = options.warmups + options.repeats;
    let mut runs = Vec::new();
    for pair in 0..pairs {
        // Whatever going first is worth, both arms get it about equally often.
        let is_off_first = (options.seed ^ u64::from(pair)).is_multiple_of(2);
        let arms = if is_off_first { [Arm::Off, Arm::On] } else { [Arm::On, Arm::Off] };
        let label = if pair < options.warmups { " (warm-up)" } else { "" };
        for arm in arms {
            let name = if arm == Arm::On { "on" } else { "off" };
            let _ = write!(std::io::stderr(), "[{}/{}] {name}{label} ... ", runs.len() + 1, 2 * pairs);
            let run = run_once(launch, options, arm, pair);
            // This ends the line of progress, also before an error.
            say(match &run {
                Ok(run) if options.metric.is_some() => format!("{:.3} s, figure {}", run.seconds, run.value),
                Ok(run) => format!("{:.3} s", run.seconds),
                Err(_) => String::new(),
            });
            runs.push(run.with_context(|| format!("with tracing {name}"))?);
        }
    }
    Ok(runs)
}
