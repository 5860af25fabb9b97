//! Joins the comparisons of several pairs of runs. A machine can be slower for a whole run, and only
//! repeated runs show by how much.

use std::collections::BTreeSet;

use crate::diff::{Diff, FALSE_ALARMS, PhaseChange, Verdict, share_out};
use crate::statistics::{percent, t_quantile};

impl Diff {
    /// One comparison, whose intervals come from how these differ. `None` if there are none.
    pub fn over_repeats(mut repeats: Vec<Self>) -> Option<Self> {
        if repeats.len() < 2 {
            return repeats.pop();
        }
        let (first, sum) = (&repeats[0], |count: fn(&Self) -> usize| repeats.iter().map(count).sum());
        let union = |names: fn(&Self) -> &Vec<String>| {
            Vec::from_iter(repeats.iter().flat_map(names).cloned().collect::<BTreeSet<_>>())
        };
        let mut named = BTreeSet::new();
        let firsts: Vec<_> = repeats
            .iter()
            .flat_map(|diff| &diff.phases)
            .filter(|change| named.insert((change.clock, &change.phase)))
            .collect();
        let join = |change: &&PhaseChange| {
            let is_same = |other: &&PhaseChange| (other.clock, &other.phase) == (change.clock, &change.phase);
            let all: Vec<_> = repeats.iter().filter_map(|diff| diff.phases.iter().find(is_same)).collect();
            joined(&all, 1.0 - FALSE_ALARMS / firsts.len() as f64, first.threshold_percent)
        };
        let mut phases: Vec<_> = firsts.iter().map(join).collect();
        share_out(&mut phases);
        let numbered = repeats.iter().zip(1..).flat_map(|(diff, pair)| {
            diff.problems.iter().map(move |problem| format!("pair {pair}, {problem}"))
        });
        Some(Self {
            problems: numbered.collect(),
            run_pairs: repeats.len(),
            matched_chunks: sum(|diff| diff.matched_chunks),
            base_chunks: sum(|diff| diff.base_chunks),
            new_chunks: sum(|diff| diff.new_chunks),
            left_out_chunks: sum(|diff| diff.left_out_chunks),
            threshold_percent: first.threshold_percent,
            phases,
            only_in_base: union(|diff| &diff.only_in_base),
            only_in_new: union(|diff| &diff.only_in_new),
        })
    }
}

/// Times are geometric means, since a slower machine multiplies them.
fn joined(all: &[&PhaseChange], confidence: f64, threshold: f64) -> PhaseChange {
    let count = all.len() as f64;
    let mean =
        |figure: &dyn Fn(&PhaseChange) -> f64| all.iter().map(|change| figure(change)).sum::<f64>() / count;
    let (base_ms, new_ms) =
        (mean(&|change| change.base_ms.ln()).exp(), mean(&|change| change.new_ms.ln()).exp());
    let middle = (new_ms / base_ms).ln();
    let variance = mean(&|change| ((change.new_ms / change.base_ms).ln() - middle).powi(2)) / (count - 1.0);
    let margin = t_quantile(confidence, all.len() - 1) * variance.sqrt();
    let interval = [middle - margin, middle + margin].map(|end| 100.0 * end.exp_m1());
    let interval =
        Some(<(f64, f64)>::from(interval)).filter(|(low, high)| low.is_finite() && high.is_finite());
    PhaseChange {
        phase: all[0].phase.clone(),
        clock: all[0].clock,
        base_ms,
        new_ms,
        delta_percent: percent(new_ms - base_ms, base_ms),
        low_percent: interval.map(|(low, _)| low),
        high_percent: interval.map(|(_, high)| high),
        verdict: Verdict::of(interval, threshold),
        share_of_change_percent: None,
        self_delta_ms: mean(&|change| change.self_delta_ms),
    }
}
