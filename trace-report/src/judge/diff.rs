//! What a comparison comes to.

use trace_runtime::__private::schema::phase::CHUNK_TOTAL;

use crate::analysis::collectives::BlameWeight;
use crate::diff::{Diff, PhaseChange, Verdict};

/// A comparison in short.
pub struct Conclusion<'a> {
    /// The change in whole chunks.
    pub total: Option<&'a PhaseChange>,
    /// The probe that lost the most time and the one that gained the most, if any did.
    pub culprits: Vec<&'a PhaseChange>,
    /// Whether the machine's own speed could explain them, since each side was run only once.
    pub needs_repeats: bool,
}

/// `None` if too few chunks were matched to judge any phase.
pub fn conclusion(diff: &Diff) -> Option<Conclusion<'_>> {
    if !can_judge(diff) {
        return None;
    }
    let total = diff.phases.iter().find(|change| change.phase == CHUNK_TOTAL);
    let culprits: Vec<_> =
        [Verdict::Slower, Verdict::Faster].into_iter().filter_map(|verdict| culprit(diff, verdict)).collect();
    let needs_repeats = diff.run_pairs == 1 && !culprits.is_empty();
    Some(Conclusion { total, culprits, needs_repeats })
}

/// The phases that are surely slower, and by more than the limit. `None` if none can be judged.
pub fn slower_by_more_than(diff: &Diff, limit_percent: f64) -> Option<Vec<&PhaseChange>> {
    let is_over = |change: &&PhaseChange| {
        change.verdict == Verdict::Slower && change.delta_percent > Some(limit_percent)
    };
    can_judge(diff).then(|| diff.phases.iter().filter(is_over).collect())
}

fn can_judge(diff: &Diff) -> bool {
    diff.phases.iter().any(|change| change.low_percent.is_some())
}

fn culprit(diff: &Diff, verdict: Verdict) -> Option<&PhaseChange> {
    let changed =
        diff.phases.iter().filter(|change| change.verdict == verdict && change.phase != CHUNK_TOTAL);
    // Times on two clocks cannot be compared, and the GPU's come first.
    let clock = changed.clone().next()?.clock;
    let sign = if verdict == Verdict::Slower { 1.0 } else { -1.0 };
    let blame =
        |change: &PhaseChange| BlameWeight::OVER_RANKS.apply(&change.phase, sign * change.self_delta_ms);
    changed.filter(|change| change.clock == clock).max_by(|a, b| blame(a).total_cmp(&blame(b)))
}
