//! Joins the comparisons of several pairs of runs. A machine can be slower for a whole run, and only
//! repeated runs show by how much.

use std::collections::{BTreeMap, BTreeSet};

use super::{Diff, FALSE_ALARM_RATE, PhaseChange, Verdict, Workload, causes, set_shares_of_change};
use crate::statistics::{percent, t_quantile};

impl Diff {
    /// One comparison, whose intervals come from how these differ. `None` if there are none.
    pub fn over_repeats(mut repeats: Vec<Self>) -> Option<Self> {
        if repeats.len() < 2 {
            return repeats.pop();
        }
        let threshold_percent = repeats[0].threshold_percent;
        let sum = |count: fn(&Self) -> usize| repeats.iter().map(count).sum();
        let union = |names: fn(&Self) -> &Vec<String>| {
            Vec::from_iter(repeats.iter().flat_map(names).cloned().collect::<BTreeSet<_>>())
        };
        let by_phase = changes_by_phase(&repeats);
        let confidence = 1.0 - FALSE_ALARM_RATE / by_phase.len() as f64;
        let mut phases: Vec<_> =
            by_phase.iter().map(|all| joined(all, confidence, threshold_percent)).collect();
        set_shares_of_change(&mut phases);
        let numbered = repeats.iter().zip(1..).flat_map(|(diff, pair)| {
            diff.problems.iter().map(move |problem| format!("pair {pair}, {problem}"))
        });
        let setup_changes: BTreeSet<_> =
            repeats.iter().flat_map(|diff| &diff.setup_changes).cloned().collect();
        Some(Self {
            problems: numbered.collect(),
            setup_changes: setup_changes.into_iter().collect(),
            run_pairs: repeats.len(),
            matched_chunks: sum(|diff| diff.matched_chunks),
            base_chunks: sum(|diff| diff.base_chunks),
            new_chunks: sum(|diff| diff.new_chunks),
            left_out_chunks: sum(|diff| diff.left_out_chunks),
            captured_chunks: sum(|diff| diff.captured_chunks),
            threshold_percent,
            workload: Workload::over_repeats(
                &Vec::from_iter(repeats.iter().map(|diff| &diff.workload)),
                threshold_percent,
            ),
            causes: causes::common(&Vec::from_iter(repeats.iter().map(|diff| &diff.causes[..]))),
            phases,
            only_in_base: union(|diff| &diff.only_in_base),
            only_in_new: union(|diff| &diff.only_in_new),
            is_about_whole_chunks: repeats[0].is_about_whole_chunks,
        })
    }
}

/// Each phase's change in every repeat that has it, in the order in which the phases first appear.
fn changes_by_phase(repeats: &[Diff]) -> Vec<Vec<&PhaseChange>> {
    let mut indices = BTreeMap::new();
    let mut by_phase: Vec<Vec<_>> = Vec::new();
    for change in repeats.iter().flat_map(|diff| &diff.phases) {
        let index = *indices.entry((change.clock, &change.phase)).or_insert(by_phase.len());
        if index == by_phase.len() {
            by_phase.push(Vec::new());
        }
        by_phase[index].push(change);
    }
    by_phase
}

/// Times are geometric means, since a slower machine multiplies them.
fn joined(all: &[&PhaseChange], confidence: f64, threshold: f64) -> PhaseChange {
    let count = all.len() as f64;
    let mean =
        |figure: &dyn Fn(&PhaseChange) -> f64| all.iter().map(|change| figure(change)).sum::<f64>() / count;
    let base_ms = mean(&|change| change.base_ms.ln()).exp();
    let new_ms = mean(&|change| change.new_ms.ln()).exp();
    let middle = (new_ms / base_ms).ln();
    let variance = mean(&|change| ((change.new_ms / change.base_ms).ln() - middle).powi(2)) / (count - 1.0);
    let margin = t_quantile(confidence, all.len() - 1) * variance.sqrt();
    let low = 100.0 * (middle - margin).exp_m1();
    let high = 100.0 * (middle + margin).exp_m1();
    let interval = (low.is_finite() && high.is_finite()).then_some((low, high));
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
        base_wait_ms: all.iter().map(|change| Some(change.base_wait_ms? / count)).sum(),
        new_wait_ms: all.iter().map(|change| Some(change.new_wait_ms? / count)).sum(),
    }
}
