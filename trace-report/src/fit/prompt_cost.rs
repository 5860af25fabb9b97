//! What one prompt costs the ranks of one pipeline stage. Each of its chunks is costed in its own regime.

use std::collections::BTreeMap;

use glam::DVec4;

use crate::analysis::cost::regimes::Regime;
use crate::analysis::cost::samples::{Sample, Samples};
use crate::model::{PhaseKey, Shape};

/// A prompt with more chunks than this is placed in regimes several chunks at a time.
const MAX_STRETCHES: f64 = 256.0;

#[derive(Clone, Copy)]
pub(super) struct Prompt {
    pub(super) tokens: f64,
    pub(super) chunk_tokens: f64,
}

impl Prompt {
    pub(super) fn chunks(self) -> f64 {
        (self.tokens / self.chunk_tokens).ceil().max(1.0)
    }

    /// Its chunks, new tokens, pairs and cached tokens in each regime.
    fn terms(self, samples: &Samples<'_>) -> BTreeMap<Regime, DVec4> {
        let stride = (self.chunks() / MAX_STRETCHES).ceil();
        let mut by_regime = BTreeMap::<_, DVec4>::new();
        for stretch in 0..(self.chunks() / stride).ceil() as usize {
            let first_chunk = stretch as f64 * stride;
            let chunks = stride.min(self.chunks() - first_chunk);
            let start = first_chunk * self.chunk_tokens;
            let end = (start + chunks * self.chunk_tokens).min(self.tokens);
            let mean_prefix = start + (chunks - 1.0) / 2.0 * self.chunk_tokens;
            let regime =
                samples.division().regimes.of_shape(&Shape::of(mean_prefix as u64, (end - start) / chunks));
            // However the tokens are cut, their pairs are the same.
            let pairs = (end * end - start * start) / 2.0;
            *by_regime.entry(regime).or_default() +=
                DVec4::new(chunks, end - start, pairs, chunks * mean_prefix);
        }
        by_regime
    }
}

#[derive(Default)]
pub(super) struct PromptCost {
    pub(super) total_ms: f64,
    /// How far a 95% interval reaches on each side.
    pub(super) margin_ms: f64,
    /// Self times that add up to the total. A phase comes once for each regime.
    pub(super) parts: Vec<(PhaseKey, f64)>,
}

impl PromptCost {
    pub(super) fn new(samples: &Samples<'_>, prompt: Prompt) -> Option<Self> {
        let (total_key, totals) = samples.chunk_total()?;
        let total_ms = |sample: &Sample| sample.total_ms;
        let main_model =
            samples.model(totals, usize::MAX, total_ms).filter(|model| model.separates_prefix)?;
        let mut cost = Self::default();
        for (regime, terms) in prompt.terms(samples) {
            let own_model = samples.model_in(regime, totals, usize::MAX, total_ms);
            let total = own_model.as_ref().unwrap_or(&main_model).estimate(terms);
            if total.value.is_nan() || total.value <= 0.0 {
                return None;
            }
            cost.total_ms += total.value;
            cost.margin_ms += total.margin;

            let phases = samples.phases.iter().filter(|(key, _)| key.clock() == total_key.clock());
            let part = |(key, own): &(PhaseKey, Vec<Sample>)| {
                (*key, self_ms(samples, own, totals, regime, terms).clamp(0.0, total.value))
            };
            let parts: Vec<_> = phases.map(part).filter(|(_, ms)| *ms > 0.0).collect();
            // Each phase has a model of its own, so by themselves they would miss the total a little.
            let scale = total.value / parts.iter().map(|(_, ms)| ms).sum::<f64>();
            cost.parts.extend(parts.into_iter().map(|(key, ms)| (key, scale * ms)));
        }
        Some(cost)
    }
}

fn self_ms(samples: &Samples<'_>, own: &[Sample], totals: &[Sample], regime: Regime, terms: DVec4) -> f64 {
    let is_inside = |sample: &&Sample| samples.regime(sample) == regime;
    let own_inside = own.iter().filter(is_inside);
    let all_inside = totals.iter().filter(is_inside);
    let model = samples.model_in(regime, own, usize::MAX, |sample| sample.self_ms);
    let slope = model.as_ref().and_then(|model| model.per_100k_prefix(terms.y / terms.x));
    // A slope that is only noise would be multiplied by the whole prompt's pairs.
    if let Some((model, _)) = model.zip(slope).filter(|(_, slope)| slope.value > slope.margin) {
        let share_of_chunks = own_inside.count() as f64 / all_inside.count().max(1) as f64;
        return model.estimate(terms).value * share_of_chunks.min(1.0);
    }
    let measured_ms: f64 = own_inside.map(|sample| f64::from(sample.self_ms)).sum();
    let measured_tokens: f64 = all_inside.map(|sample| samples.shape(sample).tokens).sum();
    terms.y * measured_ms / measured_tokens.max(1.0)
}
