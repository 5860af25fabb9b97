//! How each phase's cost grows with the prefix, and what a longer prompt would cost.

mod pipeline;
mod prediction;
mod prompt_cost;

use serde::Serialize;

use crate::analysis::batches::batches;
use crate::analysis::cost::limits::{Limit, limits};
use crate::analysis::cost::regression::{MIN_PREFIX_RANGE, terms};
use crate::analysis::cost::samples::{Sample, Samples};
use crate::analysis::problems;
use crate::model::{Clock, PhaseKey, Shape, Trace};
pub use prediction::{PhasePrediction, Prediction};

/// Each phase's cost as a function of a chunk's shape.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// See [`Trace::problems`].
    pub problems: Vec<String>,
    /// How many chunks were fitted.
    pub chunks: usize,
    /// How many were left out because they are damaged or failed.
    pub left_out_chunks: usize,
    /// How many were left out because a kernel capture slowed them.
    pub captured_chunks: usize,
    /// The median of their prefilling new tokens.
    pub median_chunk_tokens: Option<f64>,
    /// The longest prefix among them.
    pub max_prefix_tokens: u64,
    /// What one formula cannot say of these chunks.
    pub limits: Vec<Limit>,
    /// Costliest first. Past a knee, or on several paths, each is for a chunk of the median size at the longest prefix.
    pub phases: Vec<PhaseFit>,
    /// Present if one was asked for, and the data allows it.
    pub prediction: Option<Prediction>,
}

/// One phase's model. Times are for one chunk on one rank.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseFit {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// How many chunks it ran in.
    pub chunks: usize,
    /// What 100,000 more tokens of prefix add to a chunk of the median size.
    pub ms_per_100k_prefix: Option<f64>,
    /// The low end of that figure's 95% interval.
    pub low_ms_per_100k_prefix: Option<f64>,
    /// Its high end.
    pub high_ms_per_100k_prefix: Option<f64>,
    /// The time of a chunk of the median size with no prefix.
    pub ms_at_no_prefix: Option<f64>,
    /// The share of the variation that the model explains, outliers aside.
    pub r2: Option<f64>,
    /// How many chunks were too far from the model to count.
    pub outliers: usize,
    /// Why there is no figure.
    pub note: Option<String>,
}

impl Trace {
    /// Models each phase on the chunks that are whole on every rank. With `predict`, it also
    /// estimates the prefill of a prompt of that many tokens.
    pub fn fit(&self, predict: Option<u64>) -> Fit {
        let batches = batches(self);
        let samples = Samples::new(self, &batches);
        let chunk_tokens = samples.median_chunk_tokens();
        let shown = samples.phases.iter().filter(|(key, _)| self.shows(*key));
        Fit {
            problems: problems::sentences(self, &batches),
            chunks: samples.batches.len(),
            left_out_chunks: samples.left_out,
            captured_chunks: samples.captured,
            median_chunk_tokens: Some(chunk_tokens).filter(|tokens| tokens.is_finite()),
            max_prefix_tokens: samples.max_prefix_tokens(),
            limits: limits(self, &samples),
            phases: shown.map(|(key, own)| fit_phase(self, *key, own, &samples, chunk_tokens)).collect(),
            prediction: predict.and_then(|tokens| prediction::predict(self, &batches, &samples, tokens)),
        }
    }
}

fn fit_phase(
    trace: &Trace,
    key: PhaseKey,
    own: &[Sample],
    samples: &Samples<'_>,
    chunk_tokens: f64,
) -> PhaseFit {
    let mut fit = PhaseFit {
        phase: trace.phase(key).into(),
        clock: key.clock(),
        chunks: own.len(),
        ms_per_100k_prefix: None,
        low_ms_per_100k_prefix: None,
        high_ms_per_100k_prefix: None,
        ms_at_no_prefix: None,
        r2: None,
        outliers: 0,
        note: None,
    };
    let Some(model) = samples.model(own, usize::MAX, |sample| sample.total_ms) else {
        fit.note = Some("there are too few chunks; trace a longer prompt, or more of them".into());
        return fit;
    };
    fit.r2 = Some(model.r2);
    fit.outliers = model.outliers;
    let Some(slope) = model.per_100k_prefix(chunk_tokens) else {
        let prefixes = own.iter().map(|sample| samples.shape(sample).longest_prefix);
        let range = prefixes.clone().max().unwrap_or(0) - prefixes.min().unwrap_or(0);
        fit.note = Some(match range {
            1..MIN_PREFIX_RANGE => {
                format!(
                    "the prefixes differ by under {MIN_PREFIX_RANGE} tokens; trace chunks at longer prefixes"
                )
            }
            _ => {
                "the data cannot separate new tokens from context; trace chunks at different prefixes".into()
            }
        });
        return fit;
    };
    fit.ms_per_100k_prefix = Some(slope.value);
    fit.low_ms_per_100k_prefix = Some(slope.value - slope.margin);
    fit.high_ms_per_100k_prefix = Some(slope.value + slope.margin);
    fit.ms_at_no_prefix = Some(model.estimate(terms(&Shape::of(0, chunk_tokens))).value);
    fit
}
