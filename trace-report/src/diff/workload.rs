//! Whether the same prompts took longer in all. Like chunks can take the same time while there are more of them, or
//! while more time passes between them.

use serde::Serialize;

use super::FALSE_ALARM_RATE;
use super::served::{Served, Service};
use crate::statistics::{percent, percentile, t_quantile};

/// Two runs served like prompts if their numbers are this close, and their lengths at each decile.
const MAX_COUNT_RATIO: f64 = 1.1;
const MAX_LENGTH_RATIO: f64 = 1.05;
/// A template can make a short prompt this much longer.
const LENGTH_SLACK_TOKENS: f64 = 16.0;
const MIN_CHUNKS: usize = 3;
/// The runs are compared in this many stretches, each with as many prompt tokens.
const STRETCHES: usize = 8;
/// Two runs of the same prompts differ by this much just from how the prompts fell into batches.
const MIN_CHANGE_PERCENT: f64 = 5.0;
/// A change by this factor counts even if it is all in one stretch.
const SURE_FACTOR: f64 = 1.25;

/// How long each run took to serve its prompts.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Workload {
    /// What the comparison shows.
    pub verdict: WorkloadVerdict,
    /// Why it is `unknown`.
    pub reason: Option<Unlike>,
    /// The change in the time in flight for a prompt token, after the first chunk.
    pub delta_percent: Option<f64>,
    /// The lesser share of either run's chunk time that is in the pairs which `phases` compares.
    pub paired_percent: f64,
    /// What the base served.
    pub base: Served,
    /// What the new run served.
    pub new: Served,
}

/// What a comparison of two workloads shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WorkloadVerdict {
    /// Like prompts took longer.
    Slower,
    /// They took less time.
    Faster,
    /// No change could be told from noise.
    Same,
    /// The runs cannot be compared as wholes.
    Unknown,
}

/// Why two runs cannot be compared as wholes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unlike {
    /// Their prompts differ in number or in length.
    OtherPrompts,
    /// One was timed on the GPU, and the other on the host.
    OtherClock,
    /// Some chunks were lost, failed, expired or not recorded.
    MissingChunks,
    /// The rows do not say when their chunks ended, as flat rows on a GPU's clock may not.
    NoTimes,
    /// Too little is left after the first chunk.
    TooFewChunks,
    /// A kernel capture held up some chunks, and so the prompts that queued behind them.
    Captured,
}

impl Workload {
    pub(super) fn new(base: Service, new: Service, paired_percent: f64, threshold_percent: f64) -> Self {
        let judged = change(&base, &new);
        Self {
            verdict: judged.map_or(WorkloadVerdict::Unknown, |change| change.verdict(threshold_percent)),
            reason: judged.err(),
            delta_percent: judged.ok().map(|change| change.percent),
            paired_percent,
            base: base.served,
            new: new.served,
        }
    }

    /// One comparison from those of several pairs of runs. The sides are added up.
    pub(super) fn over_repeats(all: &[&Self], threshold_percent: f64) -> Self {
        let (mut base, mut new) = (all[0].base.clone(), all[0].new.clone());
        for workload in &all[1..] {
            base.add(&workload.base);
            new.add(&workload.new);
        }
        let deltas: Option<Vec<_>> = all.iter().map(|workload| workload.delta_percent).collect();
        let change = deltas.map(|deltas| Change::over_repeats(&deltas));
        let verdict = match change {
            None => WorkloadVerdict::Unknown,
            Some(_) if all.iter().all(|workload| workload.verdict == all[0].verdict) => all[0].verdict,
            Some(change) => change.sure_verdict(threshold_percent),
        };
        Self {
            verdict,
            reason: all.iter().find_map(|workload| workload.reason),
            delta_percent: change.map(|change| change.percent),
            paired_percent: all.iter().map(|workload| workload.paired_percent).fold(100.0, f64::min),
            base,
            new,
        }
    }
}

#[derive(Clone, Copy)]
struct Change {
    percent: f64,
    /// How far its interval reaches on each side.
    margin: f64,
}

impl Change {
    fn over_repeats(percents: &[f64]) -> Self {
        let count = percents.len() as f64;
        let logs = percents.iter().map(|percent| (percent / 100.0).ln_1p());
        let middle = logs.clone().sum::<f64>() / count;
        let variance = logs.map(|log| (log - middle).powi(2)).sum::<f64>() / (count - 1.0) / count;
        let margin = t_quantile(1.0 - FALSE_ALARM_RATE, percents.len() - 1) * variance.sqrt();
        Self { percent: 100.0 * middle.exp_m1(), margin: 100.0 * middle.exp() * margin }
    }

    fn verdict(self, threshold_percent: f64) -> WorkloadVerdict {
        let is_large = (self.percent / 100.0).ln_1p().abs() >= SURE_FACTOR.ln();
        if is_large { Self { margin: 0.0, ..self } } else { self }.sure_verdict(threshold_percent)
    }

    fn sure_verdict(self, threshold_percent: f64) -> WorkloadVerdict {
        let is_sure =
            self.percent.abs() >= MIN_CHANGE_PERCENT && self.percent.abs() - self.margin > threshold_percent;
        match (is_sure, self.percent > 0.0) {
            (true, true) => WorkloadVerdict::Slower,
            (true, false) => WorkloadVerdict::Faster,
            (false, _) => WorkloadVerdict::Same,
        }
    }
}

fn change(base: &Service, new: &Service) -> Result<Change, Unlike> {
    if let Some(flaw) = base.flaw.or(new.flaw) {
        return Err(flaw);
    }
    if base.progress.len().min(new.progress.len()) < MIN_CHUNKS {
        return Err(Unlike::TooFewChunks);
    }
    if base.clock != new.clock {
        return Err(Unlike::OtherClock);
    }
    if !are_alike(&base.prompt_tokens, &new.prompt_tokens) {
        return Err(Unlike::OtherPrompts);
    }
    // Both leave out the same share of their prompts, however large their first chunks were.
    let warm_up = (base.warm_up_tokens / base.all_tokens()).max(new.warm_up_tokens / new.all_tokens());
    if warm_up > 0.5 {
        return Err(Unlike::TooFewChunks);
    }
    let stretches = |service: &Service| -> Vec<f64> {
        let ms_until =
            |stretch: usize| service.ms_until(warm_up + (1.0 - warm_up) * stretch as f64 / STRETCHES as f64);
        (0..STRETCHES)
            .map(|stretch| (ms_until(stretch + 1) - ms_until(stretch)) / service.all_tokens())
            .collect()
    };
    let (before, after) = (stretches(base), stretches(new));
    let (base_ms, new_ms): (f64, f64) = (before.iter().sum(), after.iter().sum());
    let residuals = before.iter().zip(&after).map(|(before, after)| after - before * new_ms / base_ms);
    let variance =
        residuals.map(|residual| residual.powi(2)).sum::<f64>() * STRETCHES as f64 / (STRETCHES - 1) as f64;
    let margin = t_quantile(1.0 - FALSE_ALARM_RATE, STRETCHES - 1) * variance.sqrt();
    let (percent, margin) =
        percent(new_ms - base_ms, base_ms).zip(percent(margin, base_ms)).ok_or(Unlike::TooFewChunks)?;
    if percent.is_finite() { Ok(Change { percent, margin }) } else { Err(Unlike::TooFewChunks) }
}

fn are_alike(base_tokens: &[f64], new_tokens: &[f64]) -> bool {
    let are_close = |a: f64, b: f64, ratio: f64, slack: f64| a.max(b) <= a.min(b) * ratio + slack;
    let (mut base, mut new) = (base_tokens.to_vec(), new_tokens.to_vec());
    let mut deciles = (0..=10).map(|decile| f64::from(decile) / 10.0);
    are_close(base.len() as f64, new.len() as f64, MAX_COUNT_RATIO, 0.0)
        && deciles.all(|at| {
            are_close(
                percentile(&mut base, at),
                percentile(&mut new, at),
                MAX_LENGTH_RATIO,
                LENGTH_SLACK_TOKENS,
            )
        })
}
