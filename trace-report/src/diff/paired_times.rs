//! One phase's times in the matched batches, and how far their ratio can be trusted.

use super::pairing::Match;
use crate::analysis::cost::regression::Model;
use crate::analysis::cost::samples::{Sample, Samples};
use crate::analysis::cost::{Point, some_of};
use crate::model::Shape;
use crate::statistics::{robust_deviation, t_quantile};

const MIN_PAIRS: usize = 3;
/// Spikes are looked for among this many pairs of neighbouring shapes.
const NEIGHBOURS: usize = 20;
const MAX_SAMPLES: usize = 2000;

/// One phase in one run.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) run: &'a Samples<'a>,
    pub(super) samples: &'a [Sample],
}

impl Side<'_> {
    fn sample(&self, batch: u32) -> Option<&Sample> {
        let index = self.samples.binary_search_by_key(&batch, |sample| sample.batch).ok()?;
        Some(&self.samples[index])
    }

    fn shape(&self, batch: u32) -> Shape {
        self.run.batches[batch as usize].chunk().shape
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pair {
    batches: Match,
    pub(super) base_ms: f64,
    pub(super) new_ms: f64,
}

impl Pair {
    fn is_one_sided(&self) -> bool {
        (self.base_ms == 0.0) != (self.new_ms == 0.0)
    }

    fn log_ratio(&self) -> f64 {
        if self.base_ms == self.new_ms { 0.0 } else { (self.new_ms / self.base_ms).ln() }
    }
}

/// The times in the matched batches where either run has the phase. The base's is moved to the new
/// batch's exact shape along the base's own cost model.
pub(super) fn paired_times(
    base: Side<'_>,
    new: Side<'_>,
    matches: &[Match],
    time: fn(&Sample) -> f32,
) -> Vec<Pair> {
    let point = |sample: &Sample| Point { shape: base.run.shape(sample), path: 0, ms: time(sample).into() };
    let model = Model::of_points(&some_of(base.samples.iter().map(point), MAX_SAMPLES));
    let ms = |sample: Option<&Sample>| sample.map_or(0.0, |sample| f64::from(time(sample)));
    let mut pairs = Vec::new();
    for &batches in matches {
        let in_base = base.sample(batches.base);
        let in_new = new.sample(batches.new);
        if in_base.is_some() || in_new.is_some() {
            let (from, to) = (base.shape(batches.base), new.shape(batches.new));
            let adjustment = model.as_ref().map_or(1.0, |model| model.cost_ratio(&from, &to));
            pairs.push(Pair { batches, base_ms: ms(in_base) * adjustment, new_ms: ms(in_new) });
        }
    }
    // A phase that one run has in more chunks than the other is a change, however rare.
    let (mut pairs, one_sided): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|pair| !pair.is_one_sided());
    let count = pairs.len();
    let groups = (count / NEIGHBOURS).max(1);
    for group in 0..groups {
        clip_spikes(&mut pairs[group * count / groups..(group + 1) * count / groups]);
    }
    pairs.extend(one_sided);
    pairs
}

/// Brings a ratio that is far from the others back to three standard deviations, by shortening the
/// longer time. At most a fifth at each end can be spikes. It works among like shapes, so a change at
/// long context alone is not taken for one.
fn clip_spikes(pairs: &mut [Pair]) {
    if pairs.is_empty() {
        return;
    }
    let mut ratios: Vec<_> = pairs.iter().map(Pair::log_ratio).collect();
    ratios.sort_by(f64::total_cmp);
    let fifth = ratios.len() / 5;
    let middle = ratios[ratios.len() / 2];
    let reach = 3.0 * robust_deviation(ratios.iter().map(|ratio| ratio - middle));
    let low = ratios[fifth].min(middle - reach);
    let high = ratios[ratios.len() - 1 - fifth].max(middle + reach);
    for pair in pairs {
        if pair.log_ratio() > high {
            pair.new_ms = pair.base_ms * high.exp();
        } else if pair.log_ratio() < low {
            pair.base_ms = pair.new_ms / low.exp();
        }
    }
}

/// How far the ratio of the sums may be off. A machine's speed drifts, so batches that ran close together
/// are not independent. They are taken in blocks, in each run's order, and the wider result stands.
pub(super) fn margin(mut pairs: Vec<Pair>, confidence: f64) -> Option<f64> {
    let count = pairs.len();
    if count < MIN_PAIRS {
        return None;
    }
    let base_ms: f64 = pairs.iter().map(|pair| pair.base_ms).sum();
    let new_ms: f64 = pairs.iter().map(|pair| pair.new_ms).sum();
    // Where the base often lacks the phase, its time says nothing of the new run's, and the change is an addition.
    let is_added = 5 * pairs.iter().filter(|pair| pair.base_ms == 0.0).count() > count;
    let residual = |block: &[Pair]| {
        let own_base_ms: f64 = block.iter().map(|pair| pair.base_ms).sum();
        let share = if is_added { block.len() as f64 / count as f64 } else { own_base_ms / base_ms };
        let change_ms = block.iter().map(|pair| pair.new_ms).sum::<f64>() - own_base_ms;
        // A heavy block pulls the mean change towards its own, which hides part of its residual.
        (change_ms - share * (new_ms - base_ms)) / (1.0 - share).max(0.05)
    };
    let blocks = count.isqrt().clamp(8, 20).min(count);
    let variance = |pairs: &[Pair]| {
        let block = |block: usize| &pairs[block * count / blocks..(block + 1) * count / blocks];
        (0..blocks).map(|index| residual(block(index)).powi(2)).sum::<f64>()
    };
    pairs.sort_by_key(|pair| pair.batches.base);
    let in_base_order = variance(&pairs);
    pairs.sort_by_key(|pair| pair.batches.new);
    let in_new_order = variance(&pairs);
    let error = in_base_order.max(in_new_order).max(0.0).sqrt() / base_ms;
    Some(t_quantile(confidence, blocks - 1) * error).filter(|margin| margin.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every base time is 1 ms.
    fn pairs(new_ms: impl IntoIterator<Item = f64>) -> Vec<Pair> {
        let pair =
            |(new_ms, index)| Pair { batches: Match { base: index, new: index }, base_ms: 1.0, new_ms };
        new_ms.into_iter().zip(0..).map(pair).collect()
    }

    #[test]
    fn a_lone_spike_is_clipped_and_a_change_in_half_the_pairs_is_not() {
        let mut spiked = pairs([1.0, 1.01, 0.99, 50.0, 1.0, 1.02, 0.98, 1.0, 1.01, 0.99]);
        clip_spikes(&mut spiked);
        assert!(spiked[3].new_ms < 1.1);

        let mut changed = pairs([1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0, 2.0]);
        clip_spikes(&mut changed);
        assert_eq!(changed.iter().map(|pair| pair.new_ms).sum::<f64>(), 15.0);
    }

    #[test]
    fn drift_widens_the_margin_more_than_the_same_noise_mixed() {
        let mixed = pairs((0..400).map(|index| if index % 2 == 0 { 0.9 } else { 1.1 }));
        let drifting = pairs((0..400).map(|index| if index < 200 { 0.9 } else { 1.1 }));
        assert!(margin(mixed, 0.95).unwrap() < 0.001);
        assert!(margin(drifting, 0.95).unwrap() > 0.04);
        assert_eq!(margin(pairs([1.0, 2.0]), 0.95), None);
    }
}
