//! How each phase's cost grows with the prefix, and what a longer prompt would cost.

use glam::DVec3;
use serde::Serialize;

use crate::analysis::batches::{Sample, Samples};
use crate::analysis::regression::Model;
use crate::model::{Clock, PhaseKey, Trace};
use crate::statistics::{median, percent};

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
    /// The median of their prefilling new tokens.
    pub median_chunk_tokens: Option<f64>,
    /// The longest prefix among them.
    pub max_prefix_tokens: u64,
    /// Costliest first.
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

impl Samples<'_> {
    /// Uses at most `most` of the samples, spread evenly.
    pub(crate) fn model(
        &self,
        samples: &[Sample],
        most: usize,
        time: impl Fn(&Sample) -> f32,
    ) -> Option<Model> {
        // A fixed stride could fall in step with prompts of one length, and see only one prefix.
        let some = fastrand::Rng::with_seed(1).choose_multiple(samples, most.min(samples.len()));
        let (shapes, times): (Vec<_>, Vec<_>) =
            some.iter().map(|sample| (self.shape(sample), f64::from(time(sample)))).unzip();
        Model::fit(&shapes, &times)
    }

    pub(crate) fn median_chunk_tokens(&self) -> f64 {
        median(self.batches.iter().map(|batch| batch.chunk().shape.prefill_tokens))
    }
}

/// The terms of a whole prompt. However it is cut, its pairs are half its length squared.
fn prompt_terms(tokens: f64, chunk_tokens: f64) -> DVec3 {
    DVec3::new((tokens / chunk_tokens).ceil(), tokens, tokens * tokens / 2.0)
}

impl Trace {
    /// Models each phase on the chunks that are whole on every rank. With `predict`, it also
    /// estimates the prefill of a prompt of that many tokens.
    pub fn fit(&self, predict: Option<u64>) -> Fit {
        let batches = self.batches();
        let samples = self.samples(&batches);
        let chunk_tokens = samples.median_chunk_tokens();
        let shown = samples.phases.iter().filter(|(key, _)| self.shows(*key));
        Fit {
            problems: self.problems_in(&batches),
            chunks: samples.batches.len(),
            left_out_chunks: samples.left_out,
            median_chunk_tokens: Some(chunk_tokens).filter(|tokens| tokens.is_finite()),
            max_prefix_tokens: samples
                .batches
                .iter()
                .map(|batch| batch.chunk().shape.longest_prefix)
                .max()
                .unwrap_or(0),
            phases: shown.map(|(key, own)| self.fit_phase(*key, own, &samples, chunk_tokens)).collect(),
            prediction: predict.and_then(|tokens| self.predict(&samples, tokens, chunk_tokens)),
        }
    }

    fn fit_phase(&self, key: PhaseKey, own: &[Sample], samples: &Samples<'_>, chunk_tokens: f64) -> PhaseFit {
        let model = samples.model(own, usize::MAX, |sample| sample.total_ms);
        let slope = model.as_ref().and_then(|model| model.per_100k_prefix(chunk_tokens));
        let first_chunk = prompt_terms(chunk_tokens, chunk_tokens);
        PhaseFit {
            phase: self.phase(key).into(),
            clock: key.clock(),
            chunks: own.len(),
            ms_per_100k_prefix: slope.map(|slope| slope.value),
            low_ms_per_100k_prefix: slope.map(|slope| slope.value - slope.margin),
            high_ms_per_100k_prefix: slope.map(|slope| slope.value + slope.margin),
            ms_at_no_prefix: slope.and(model.as_ref()).map(|model| model.estimate(first_chunk).value),
            r2: model.as_ref().map(|model| model.r2),
            outliers: model.as_ref().map_or(0, |model| model.outliers),
            note: slope.is_none().then(|| match model {
                None => "there are too few chunks; trace a longer prompt, or more of them".into(),
                Some(_) => {
                    "the data cannot separate new tokens from context; trace chunks at different prefixes"
                        .into()
                }
            }),
        }
    }

    fn predict(&self, samples: &Samples<'_>, tokens: u64, chunk_tokens: f64) -> Option<Prediction> {
        let (total_key, totals) = samples.chunk_total()?;
        let terms = prompt_terms(tokens as f64, chunk_tokens.max(1.0));
        let model = samples
            .model(totals, usize::MAX, |sample| sample.total_ms)
            .filter(|model| model.separates_prefix)?;
        let total = Some(model.estimate(terms)).filter(|total| total.value > 0.0)?;
        let self_ms = |(key, own): &(PhaseKey, Vec<Sample>)| {
            let in_share_of_chunks = (own.len() as f64 / totals.len() as f64).min(1.0);
            let model = samples.model(own, usize::MAX, |sample| sample.self_ms)?;
            Some((self.phase(*key), model.estimate(terms).value.max(0.0) * in_share_of_chunks))
        };
        let on_clock = samples.phases.iter().filter(|(key, _)| key.clock() == total_key.clock());
        let mut parts: Vec<_> = on_clock.filter_map(self_ms).collect();
        parts.sort_by(|a, b| b.1.total_cmp(&a.1));
        let all: f64 = parts.iter().map(|(_, ms)| ms).sum();
        let part = |&(phase, self_ms): &(&str, f64)| PhasePrediction {
            phase: phase.into(),
            self_ms,
            percent: percent(self_ms, all),
        };
        let context =
            |sample| samples.shape(sample).longest_prefix as f64 + samples.shape(sample).prefill_tokens;
        let times_measured = tokens as f64 / totals.iter().map(context).fold(1.0, f64::max);
        Some(Prediction {
            tokens,
            extrapolation: times_measured > 1.0,
            times_measured,
            clock: total_key.clock(),
            total_ms: total.value,
            low_ms: (total.value - total.margin).max(0.0),
            high_ms: total.value + total.margin,
            dominant_phase: parts.first().map(|&(phase, _)| phase.into()),
            phases: parts.iter().map(part).collect(),
        })
    }
}
