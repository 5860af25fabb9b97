//! What a set of paired runs shows.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::Options;
use super::measurement::{Arm, Run};
use super::statistics::{CONFIDENCE, Overhead, Summary};
use crate::present::Table;

#[derive(Serialize)]
pub(super) struct Comparison {
    /// None if the off runs differ among themselves.
    pub(super) outputs_identical: Option<bool>,
    non_deterministic: bool,
    overhead_percent: Overhead,
    noise_exceeds_effect: bool,
    off: Summary,
    on: Summary,
    protocol: Value,
    runs: Vec<Run>,
    provenance: Value,
}

impl Comparison {
    pub(super) fn new(runs: Vec<Run>, options: &Options, provenance: Value) -> Self {
        let of_arm = |arm| runs.iter().filter(move |run: &&Run| run.arm == arm && !run.warmup);
        // A first run often prints more, as when it downloads, so warm-ups are not compared.
        let [off_outputs, on_outputs] =
            [Arm::Off, Arm::On].map(|arm| of_arm(arm).map(|run| &run.stdout_sha256).collect::<BTreeSet<_>>());
        let outputs_identical = (off_outputs.len() == 1).then(|| on_outputs == off_outputs);

        let [off, on] = [Arm::Off, Arm::On].map(|arm| of_arm(arm).map(|run| run.value).collect::<Vec<_>>());
        let overhead = Overhead::of_pairs(&off, &on);
        Self {
            outputs_identical,
            non_deterministic: outputs_identical.is_none(),
            noise_exceeds_effect: overhead.includes_zero(),
            overhead_percent: overhead,
            off: Summary::of(off),
            on: Summary::of(on),
            protocol: json!({
                "warmup_pairs": options.warmups,
                "measured_pairs": options.repeats,
                "seed": options.seed,
                "order": "alternating",
                "metric": options.metric.as_ref().map_or("seconds", |metric| metric.as_str()),
                "confidence": CONFIDENCE,
                "interval": "Student's t on the paired differences, as a share of the off mean",
            }),
            runs,
            provenance,
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.outputs_identical {
            Some(true) => "The output is identical with tracing off and on.\n\n",
            Some(false) => "The output DIFFERS with tracing on.\n\n",
            None => "The output is non-deterministic: it differs between runs with tracing off, so it cannot be compared.\n\n",
        })?;
        let unit = if self.protocol["metric"] == "seconds" { "seconds" } else { "figure" };
        let row = |name: &str, arm: &Summary| {
            let figures = [arm.mean, arm.median, arm.p95].map(|value| format!("{value:.3}"));
            std::iter::once(name.to_owned()).chain(figures).collect()
        };
        let header = [unit, "mean", "median", "p95"];
        writeln!(f, "{}", Table::new(header, [row("off", &self.off), row("on", &self.on)].into_iter()))?;
        let Overhead { estimate, low, high } = &self.overhead_percent;
        let pairs = &self.protocol["measured_pairs"];
        writeln!(
            f,
            "Overhead: {estimate:+.2}% (95% interval {low:+.2}% to {high:+.2}%, from {pairs} pairs)."
        )?;
        if self.noise_exceeds_effect {
            writeln!(f, "The noise is larger than the effect. More --repeats would narrow the interval.")?;
        }
        match self.runs.iter().flat_map(|run| &run.trace_problems).next() {
            Some(problem) => writeln!(f, "This is not the cost of a complete trace: {problem}"),
            None => Ok(()),
        }
    }
}
