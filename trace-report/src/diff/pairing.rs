//! Pairs the batches of two runs by shape. No batch is used twice.

use std::collections::BTreeMap;

use crate::analysis::batches::Samples;

/// Two contexts are alike if their logarithms are this close: about 10%.
const CALIPER: f64 = 0.1;
/// Classes of new tokens are 9% wide, with each power of two in the middle of one.
const CLASSES_PER_DOUBLING: f64 = 8.0;

/// Places in the base's and the new run's batches, ordered by shape.
pub(crate) fn pair(base: &Samples<'_>, new: &Samples<'_>) -> Vec<[u32; 2]> {
    let mut classes = BTreeMap::<i64, [Vec<(f64, u32)>; 2]>::new();
    for (side, samples) in [base, new].into_iter().enumerate() {
        for (batch, place) in samples.batches.iter().zip(0..) {
            let shape = batch.chunk().shape;
            let tokens = shape.tokens.max(1.0);
            let class = (tokens.log2() * CLASSES_PER_DOUBLING).round() as i64;
            classes.entry(class).or_default()[side].push(((shape.pairs / tokens).ln_1p(), place));
        }
    }
    let mut pairs = Vec::new();
    for sides in classes.values_mut() {
        sides.iter_mut().for_each(|side| side.sort_by(|a, b| a.0.total_cmp(&b.0)));
        let [mut base, mut new] = [&sides[0][..], &sides[1][..]];
        while let ([old, later_base @ ..], [fresh, later_new @ ..]) = (base, new) {
            let distance = (old.0 - fresh.0).abs();
            // The shorter context is passed over if it is too far, or if the next is clearly nearer.
            let (later, other) = if old.0 < fresh.0 { (later_base, fresh.0) } else { (later_new, old.0) };
            let has_better = distance > CALIPER / 4.0
                && later.first().is_some_and(|next| (next.0 - other).abs() <= distance);
            if distance <= CALIPER && !has_better {
                pairs.push([old.1, fresh.1]);
                (base, new) = (later_base, later_new);
            } else if old.0 < fresh.0 {
                base = later_base;
            } else {
                new = later_new;
            }
        }
    }
    pairs
}
