//! What is wrong with the new run that was not wrong with the base.

use crate::analysis::causes::Cause;

pub(super) fn added(base: &[Cause], new: &[Cause]) -> Vec<Cause> {
    let was_as_bad = |now: &Cause| {
        base.iter().any(|before| {
            are_alike(before, now) && 2.0 * before.percent.unwrap_or(0.0) >= now.percent.unwrap_or(0.0)
        })
    };
    new.iter().filter(|cause| !was_as_bad(cause)).cloned().collect()
}

/// Those that most of the comparisons have, each as the first of them has it.
pub(super) fn common(lists: &[&[Cause]]) -> Vec<Cause> {
    let mut common: Vec<Cause> = Vec::new();
    for cause in lists.iter().copied().flatten() {
        let is_in = |list: &[Cause]| list.iter().any(|other| are_alike(other, cause));
        if !is_in(&common) && 2 * lists.iter().filter(|list| is_in(list)).count() > lists.len() {
            common.push(cause.clone());
        }
    }
    common
}

fn are_alike(a: &Cause, b: &Cause) -> bool {
    let share_a_rank = match (&a.ranks, &b.ranks) {
        (Some(own), Some(others)) => own.iter().any(|rank| others.contains(rank)),
        _ => true,
    };
    let agree =
        |own: Option<&String>, other: Option<&String>| own.zip(other).is_none_or(|(own, other)| own == other);
    a.cause == b.cause && a.layer == b.layer && agree(a.phase.as_ref(), b.phase.as_ref()) && share_a_rank
}
