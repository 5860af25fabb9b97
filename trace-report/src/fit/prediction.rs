//! What a prompt of a given length would cost.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::pipeline;
use super::prompt_cost::{Prompt, PromptCost};
use crate::analysis::batches::Batch;
use crate::analysis::cost::samples::{Sample, Samples};
use crate::model::{Clock, Recording, Trace};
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
    /// How many pipeline stages it passes through.
    pub stages: usize,
    /// How far those ran at the same time. `None` with one stage, or if no prompt had two chunks to show it: then
    /// they are taken to run one after another.
    pub stage_overlap_percent: Option<f64>,
    /// The time of all its chunks on a rank, or through all the stages.
    pub total_ms: f64,
    /// The low end of a 95% interval, which assumes that the model still holds there.
    pub low_ms: f64,
    /// Its high end.
    pub high_ms: f64,
    /// The phase with the most self time. `chunk.total` stands for time that no probe covers.
    pub dominant_phase: Option<String>,
    /// Each phase's self time, largest first. They add up to the total.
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
    /// That, as a share of the total.
    pub percent: Option<f64>,
}

/// `None` unless the model of `chunk.total` knows the cost of a prefix, and gives a positive time.
pub(super) fn predict(
    trace: &Trace,
    batches: &[Batch<'_>],
    samples: &Samples<'_>,
    tokens: u64,
) -> Option<Prediction> {
    let (total_key, totals) = samples.chunk_total()?;
    let prompt = Prompt { tokens: tokens as f64, chunk_tokens: samples.median_chunk_tokens().max(1.0) };
    let stages: BTreeSet<_> = trace.selected().map(Recording::pipeline_stage).collect();
    let (costs, overlap) = if stages.len() > 1 {
        let cost = |&stage: &Option<u32>| PromptCost::new(&Samples::of_stage(trace, batches, stage), prompt);
        (stages.iter().map(cost).collect::<Option<Vec<_>>>()?, pipeline::overlap(trace, batches))
    } else {
        (vec![PromptCost::new(samples, prompt)?], None)
    };
    let stage_ms: Vec<_> = costs.iter().map(|cost| cost.total_ms).collect();
    let weights = pipeline::weights(&stage_ms, prompt.chunks(), overlap.unwrap_or(0.0));

    let mut total_ms = 0.0;
    let mut margin_ms = 0.0;
    let mut by_phase = BTreeMap::<&str, f64>::new();
    for (cost, weight) in costs.iter().zip(weights) {
        total_ms += weight * cost.total_ms;
        margin_ms += weight * cost.margin_ms;
        for &(key, self_ms) in &cost.parts {
            *by_phase.entry(trace.phase(key)).or_default() += weight * self_ms;
        }
    }
    let part = |(phase, self_ms): (&str, f64)| PhasePrediction {
        phase: phase.into(),
        self_ms,
        percent: percent(self_ms, total_ms),
    };
    let mut phases: Vec<_> = by_phase.into_iter().map(part).collect();
    phases.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));

    let context = |sample: &Sample| {
        let shape = samples.shape(sample);
        shape.longest_prefix as f64 + shape.prefill_tokens
    };
    let times_measured = prompt.tokens / totals.iter().map(context).fold(1.0, f64::max);
    Some(Prediction {
        tokens,
        extrapolation: times_measured > 1.0,
        times_measured,
        clock: total_key.clock(),
        stages: stages.len(),
        stage_overlap_percent: overlap.map(|share| 100.0 * share),
        total_ms,
        low_ms: (total_ms - margin_ms).max(0.0),
        high_ms: total_ms + margin_ms,
        dominant_phase: phases.first().map(|largest| largest.phase.clone()),
        phases,
    })
}
