//! Which phases grow with the prefix.

use serde::Serialize;

use super::samples::{Sample, SelfTimeModels};
use crate::model::{Clock, Trace};

/// Only the costliest phases are looked at.
const MAX_PHASES: usize = 12;
/// Rounding gives even a constant this much slope.
const ROUNDING_MS: f64 = 1e-3;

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

/// Fastest first.
pub(crate) fn growth(trace: &Trace, models: &SelfTimeModels<'_>) -> Vec<Growth> {
    let self_ms = |own: &[Sample]| own.iter().map(|sample| f64::from(sample.self_ms)).sum::<f64>();
    let shown = models.samples.phases.iter().filter(|(key, _)| trace.shows(*key));
    let mut costliest: Vec<_> = shown.map(|(key, own)| (*key, self_ms(own))).collect();
    costliest.sort_by(|a, b| b.1.total_cmp(&a.1));
    let chunk_tokens = models.samples.median_chunk_tokens();
    let mut growing = Vec::new();
    for &(key, _) in costliest.iter().take(MAX_PHASES) {
        let Some(slope) = models.of(key).and_then(|model| model.per_100k_prefix(chunk_tokens)) else {
            continue;
        };
        // Twice the margin, since a dozen phases are tested.
        if slope.value > 2.0 * slope.margin + ROUNDING_MS {
            let phase = trace.phase(key).into();
            growing.push(Growth { phase, clock: key.clock(), self_ms_per_100k_prefix: slope.value });
        }
    }
    growing.sort_by(|a, b| {
        a.clock.cmp(&b.clock).then(b.self_ms_per_100k_prefix.total_cmp(&a.self_ms_per_100k_prefix))
    });
    growing
}
