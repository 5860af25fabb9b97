//! Pairs the batches of two runs by shape. No batch is used twice.

use std::collections::BTreeMap;

use crate::model::Shape;

/// Two contexts are alike if their logarithms are this close: about 10%.
const CALIPER: f64 = 0.1;
/// Classes of new tokens are 9% wide, with each power of two in the middle of one.
const CLASSES_PER_DOUBLING: f64 = 8.0;

/// The indices of two batches of like shape, each in its own run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Match {
    pub(super) base: u32,
    pub(super) new: u32,
}

#[derive(Clone, Copy)]
struct Candidate {
    index: u32,
    /// The logarithm of its tokens' mean context.
    context: f64,
}

/// Ordered by shape.
pub(super) fn match_shapes(base: &[Shape], new: &[Shape]) -> Vec<Match> {
    let new_classes = by_token_class(new);
    let mut matches = Vec::new();
    for (class, base) in by_token_class(base) {
        if let Some(new) = new_classes.get(&class) {
            match_contexts(&base, new, &mut matches);
        }
    }
    matches
}

/// Each class is in order of context.
fn by_token_class(shapes: &[Shape]) -> BTreeMap<i64, Vec<Candidate>> {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for (shape, index) in shapes.iter().zip(0..) {
        let tokens = shape.tokens.max(1.0);
        let class = (tokens.log2() * CLASSES_PER_DOUBLING).round() as i64;
        classes.entry(class).or_default().push(Candidate { index, context: (shape.pairs / tokens).ln_1p() });
    }
    for class in classes.values_mut() {
        class.sort_by(|a, b| a.context.total_cmp(&b.context));
    }
    classes
}

fn match_contexts(mut base: &[Candidate], mut new: &[Candidate], matches: &mut Vec<Match>) {
    while let ([in_base, later_base @ ..], [in_new, later_new @ ..]) = (base, new) {
        let distance = (in_base.context - in_new.context).abs();
        let is_base_shorter = in_base.context < in_new.context;
        // The shorter context is passed over if it is too far, or if the next is clearly nearer.
        let next = if is_base_shorter { later_base.first() } else { later_new.first() };
        let longer = in_base.context.max(in_new.context);
        let is_next_nearer =
            distance > CALIPER / 4.0 && next.is_some_and(|next| (next.context - longer).abs() <= distance);
        if distance <= CALIPER && !is_next_nearer {
            matches.push(Match { base: in_base.index, new: in_new.index });
            base = later_base;
            new = later_new;
        } else if is_base_shorter {
            base = later_base;
        } else {
            new = later_new;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run is given as the prefix and new tokens of its chunks.
    fn matched(base: &[(u64, f64)], new: &[(u64, f64)]) -> Vec<(u32, u32)> {
        let shape = |&(prefix, tokens): &(u64, f64)| {
            let mut shape = Shape::default();
            shape.add_prefill(prefix, tokens);
            shape
        };
        let [base, new] = [base, new].map(|run| Vec::from_iter(run.iter().map(shape)));
        match_shapes(&base, &new).iter().map(|found| (found.base, found.new)).collect()
    }

    #[test]
    fn like_shapes_are_matched_in_any_order_and_each_only_once() {
        let base = [(0, 4096.0), (90_000, 4096.0), (90_000, 4096.0)];
        assert_eq!(matched(&base, &[(91_000, 4090.0), (0, 4096.0)]), [(0, 1), (1, 0)]);
    }

    #[test]
    fn another_size_or_context_is_no_match() {
        assert_eq!(matched(&[(50_000, 4096.0)], &[(50_000, 2048.0), (70_000, 4096.0)]), []);
    }

    #[test]
    fn a_clearly_nearer_context_is_preferred() {
        assert_eq!(matched(&[(94_000, 512.0), (100_000, 512.0)], &[(100_000, 512.0)]), [(1, 0)]);
    }
}
