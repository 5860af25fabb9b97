//! What a prompt of a given length would cost.

use glam::DVec3;
use serde::Serialize;

use crate::analysis::samples::{Sample, Samples};
use crate::model::{Clock, Trace};
use crate::statistics::percent;

/// The estimated prefill of one prompt, alone in its batches, in chunks of the median size.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The prompt's length.
    pub tokens: u64,
    /// Whether that is past the longest context that was measured.
    pub extrapolation: bool,
    /// The prompt's length over that context.
    pub times_measured: f64,
    /// The clock behind every time here.
    pub clock: Clock,
    /// The time of all its chunks on a rank.
    pub total_ms: f64,
    /// The low end of a 95% interval, which assumes that the model still holds there.
    pub low_ms: f64,
    /// Its high end.
    pub high_ms: f64,
    /// The phase with the most self time. `chunk.total` stands for time that no probe covers.
    pub dominant_phase: Option<String>,
    /// Each phase's self time, largest first.
    pub phases: Vec<PhasePrediction>,
}

/// One phase's part in a prediction.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhasePrediction {
    /// The phase's name.
    pub phase: String,
    /// Its self time.
    pub self_ms: f64,
    /// That, as a share of all phases' self time.
    pub percent: Option<f64>,
}

/// The terms of a whole prompt. However it is cut, its pairs are half its length squared.
pub(super) fn prompt_terms(tokens: f64, chunk_tokens: f64) -> DVec3 {
    DVec3::new((tokens / chunk_tokens).ceil(), tokens, tokens * tokens / 2.0)
}

/// `None` unless the model of `chunk.total` knows the cost of a prefix, and gives a positive time.
pub(super) fn predict(
    trace: &Trace,
    samples: &Samples<'_>,
    tokens: u64,
    chunk_tokens: f64,
) -> Option<Prediction> {
    let (total_key, totals) = samples.chunk_total()?;
    let clock = total_key.clock();
    let terms = prompt_terms(tokens as f64, chunk_tokens.max(1.0));
    let model = samples.model(totals, usize::MAX, |sample| sample.total_ms)?;
    let total = model.estimate(terms);
    if !model.separates_prefix || total.value.is_nan() || total.value <= 0.0 {
        return None;
    }
    let phases = predict_phases(trace, samples, clock, terms, totals.len());
    let context = |sample: &Sample| {
        let shape = samples.shape(sample);
        shape.longest_prefix as f64 + shape.prefill_tokens
    };
    let times_measured = tokens as f64 / totals.iter().map(context).fold(1.0, f64::max);
    Some(Prediction {
        tokens,
        extrapolation: times_measured > 1.0,
        times_measured,
        clock,
        total_ms: total.value,
        low_ms: (total.value - total.margin).max(0.0),
        high_ms: total.value + total.margin,
        dominant_phase: phases.first().map(|largest| largest.phase.clone()),
        phases,
    })
}

fn predict_phases(
    trace: &Trace,
    samples: &Samples<'_>,
    clock: Clock,
    terms: DVec3,
    chunks: usize,
) -> Vec<PhasePrediction> {
    let mut phases = Vec::new();
    for (key, own) in samples.phases.iter().filter(|(key, _)| key.clock() == clock) {
        let Some(model) = samples.model(own, usize::MAX, |sample| sample.self_ms) else { continue };
        let share_of_chunks = (own.len() as f64 / chunks as f64).min(1.0);
        let self_ms = model.estimate(terms).value.max(0.0) * share_of_chunks;
        phases.push(PhasePrediction { phase: trace.phase(*key).into(), self_ms, percent: None });
    }
    phases.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));
    let all_ms: f64 = phases.iter().map(|phase| phase.self_ms).sum();
    for phase in &mut phases {
        phase.percent = percent(phase.self_ms, all_ms);
    }
    phases
}
