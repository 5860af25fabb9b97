//! What one formula cannot say of a run.

use serde::Serialize;

use super::regimes::Axis;
use super::samples::Samples;
use crate::model::Trace;

/// If the prefix falls back by less than this share of its range, it only ever grew with time.
const MAX_SETBACK: f64 = 0.25;

/// A reason to read a cost model's figures with care.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "limit", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// Only some chunks ran these phases. Each path has a model of its own.
    Paths {
        /// Their names.
        phases: Vec<String>,
    },
    /// The cost changes its course. Each side has a model of its own.
    Knee {
        /// What it changes with.
        axis: Axis,
        /// Where.
        tokens: u64,
    },
    /// Like chunks got slower with time. The figures are for the start of the run.
    Drift {
        /// How many times as long they took at its end.
        factor: f64,
    },
    /// The prefix only grew with time, as in one prompt, so its cost cannot be told from a drift.
    PrefixFollowsTime,
}

pub(crate) fn limits(trace: &Trace, samples: &Samples<'_>) -> Vec<Limit> {
    let division = samples.division();
    let phases: Vec<_> = division.paths.marking_phases().iter().map(|key| trace.phase(*key).into()).collect();
    let mut limits = Vec::from_iter((!phases.is_empty()).then_some(Limit::Paths { phases }));
    limits.extend(
        division.regimes.knees.iter().map(|knee| Limit::Knee { axis: knee.axis, tokens: knee.at as u64 }),
    );
    limits.extend(division.pace.as_ref().map(|pace| Limit::Drift { factor: pace.at_end() }));
    limits.extend(prefix_follows_time(samples).then_some(Limit::PrefixFollowsTime));
    limits
}

pub(crate) fn prefix_follows_time(samples: &Samples<'_>) -> bool {
    let mut longest = 0;
    let mut setback = 0;
    let prefixes = samples.batches.iter().map(|batch| batch.chunk().shape.longest_prefix);
    for prefix in prefixes.clone() {
        longest = prefix.max(longest);
        setback = (longest - prefix).max(setback);
    }
    let range = longest - prefixes.min().unwrap_or(0);
    (setback as f64) < MAX_SETBACK * range as f64
}
