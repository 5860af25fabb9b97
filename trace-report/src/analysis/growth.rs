//! Which phases grow with the prefix.

use serde::Serialize;

use super::cost::MAX_REPORT_SAMPLES;
use super::cost::limits::prefix_follows_time;
use super::cost::samples::{Sample, Samples};
use crate::model::{Clock, PhaseKey, Trace};

/// Only the costliest phases are looked at.
const MAX_PHASES: usize = 12;
/// Rounding gives even a constant this much slope.
const ROUNDING_MS: f64 = 1e-3;
/// A phase with this much of the time shows whether the whole machine got slower.
const LARGE_SHARE: f64 = 0.1;

/// A phase whose self time surely grows with the prefix.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// What 100,000 more tokens of prefix add, in a chunk of the median size on a rank.
    pub self_ms_per_100k_prefix: f64,
}

#[derive(Default)]
pub(crate) struct Growing {
    /// Fastest first.
    pub(crate) phases: Vec<Growth>,
    /// Whether all large phases grew alike in one prompt, as they do on a card that heats up. None is listed then.
    pub(crate) may_be_drift: bool,
}

struct Slope {
    key: PhaseKey,
    self_ms: f64,
    /// 0 if it is not sure.
    ms_per_100k: f64,
}

pub(crate) fn growth(trace: &Trace, samples: &Samples<'_>) -> Growing {
    let slopes = slopes(trace, samples);
    if prefix_follows_time(samples) && all_grow_alike(&slopes) {
        return Growing { phases: Vec::new(), may_be_drift: true };
    }
    let growing = slopes.iter().filter(|slope| slope.ms_per_100k > 0.0 && trace.shows(slope.key));
    let growth = |slope: &Slope| Growth {
        phase: trace.phase(slope.key).into(),
        clock: slope.key.clock(),
        self_ms_per_100k_prefix: slope.ms_per_100k,
    };
    let mut phases: Vec<_> = growing.map(growth).collect();
    phases.sort_by(|a, b| {
        a.clock.cmp(&b.clock).then(b.self_ms_per_100k_prefix.total_cmp(&a.self_ms_per_100k_prefix))
    });
    Growing { phases, may_be_drift: false }
}

/// A collective grows with whatever it waits for, so it has none.
fn slopes(trace: &Trace, samples: &Samples<'_>) -> Vec<Slope> {
    let self_ms = |own: &[Sample]| own.iter().map(|sample| f64::from(sample.self_ms)).sum::<f64>();
    let shown = samples.phases.iter().filter(|(key, _)| trace.shows(*key) && !trace.is_collective(*key));
    let mut costliest: Vec<_> = shown.map(|(key, own)| (*key, own, self_ms(own))).collect();
    costliest.sort_by(|a, b| b.2.total_cmp(&a.2));
    let chunk_tokens = samples.median_chunk_tokens();
    // A prompt's later chunks also run later, so what is left of a drift looks like growth.
    let drift = samples.division().pace.as_ref().map_or(0.0, |pace| pace.largest_step());
    let drift_per_100k = drift * 1e5 / samples.max_prefix_tokens().max(1) as f64;
    let slope = |(key, own, self_ms): (PhaseKey, &Vec<Sample>, f64)| {
        let model = samples.model(own, MAX_REPORT_SAMPLES, |sample| sample.self_ms);
        let slope = model.and_then(|model| model.per_100k_prefix(chunk_tokens));
        // Twice the margin, since a dozen phases are tested.
        let doubt_ms = ROUNDING_MS + drift_per_100k * self_ms / own.len() as f64;
        let sure = slope.filter(|slope| slope.value > 2.0 * slope.margin + doubt_ms);
        Slope { key, self_ms, ms_per_100k: sure.map_or(0.0, |slope| slope.value) }
    };
    costliest.into_iter().take(MAX_PHASES).map(slope).collect()
}

fn all_grow_alike(slopes: &[Slope]) -> bool {
    let Some(clock) = slopes.iter().map(|slope| slope.key.clock()).min() else { return false };
    let on_clock = slopes.iter().filter(|slope| slope.key.clock() == clock);
    let all_ms: f64 = on_clock.clone().map(|slope| slope.self_ms).sum();
    let large = on_clock.filter(|slope| slope.self_ms >= LARGE_SHARE * all_ms);
    let rates: Vec<_> = large.map(|slope| slope.ms_per_100k / slope.self_ms).collect();
    let fastest = rates.iter().copied().fold(0.0, f64::max);
    rates.len() >= 2 && rates.iter().all(|&rate| rate > 0.7 * fastest)
}
