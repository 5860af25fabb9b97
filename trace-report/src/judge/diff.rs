//! What a comparison comes to.

use trace_runtime::__private::schema::phase::{CHUNK_TOTAL, is_collective};

use crate::diff::{Diff, PhaseChange, Served, Verdict, Workload, WorkloadVerdict};

/// Pairs with less of a run's time than this do not show that nothing changed.
const SLIVER_PERCENT: f64 = 25.0;
/// A phase is to blame only if this much of its change is its own, and not its children's or a wait's.
const MIN_OWN_SHARE: f64 = 0.25;
/// A share that moved by less than this, or a count by less than this factor, explains nothing.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_FACTOR: f64 = 1.25;

/// A comparison of like chunks in short.
pub struct Conclusion<'a> {
    /// The change in whole chunks.
    pub total: Option<&'a PhaseChange>,
    /// The phase that lost the most time and the one that gained the most, if any did.
    pub culprits: Vec<&'a PhaseChange>,
    /// A slower collective whose transfer cannot be told from its waiting.
    pub unmatched_collective: Option<&'a PhaseChange>,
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
    let unmatched_collective =
        diff.phases.iter().find(|change| change.verdict == Verdict::Slower && may_be_waiting(change));
    let needs_repeats = diff.run_pairs == 1 && !culprits.is_empty();
    Some(Conclusion { total, culprits, unmatched_collective, needs_repeats })
}

/// Whether too little of the runs was paired for `same` to mean that nothing changed.
pub fn is_sliver(diff: &Diff) -> bool {
    diff.workload.paired_percent < SLIVER_PERCENT
}

/// What is surely slower, and by more than a limit.
#[allow(missing_docs)]
pub struct OverLimit<'a> {
    pub phases: Vec<&'a PhaseChange>,
    pub is_workload: bool,
}

/// `None` if nothing can be judged.
pub fn over_limit(diff: &Diff, limit_percent: f64) -> Option<OverLimit<'_>> {
    let is_over = |change: &&PhaseChange| {
        change.verdict == Verdict::Slower && change.delta_percent > Some(limit_percent)
    };
    let workload =
        Some(&diff.workload).filter(|workload| diff.is_about_whole_chunks && workload.reason.is_none());
    let is_workload = workload.is_some_and(|workload| {
        workload.verdict == WorkloadVerdict::Slower && workload.delta_percent > Some(limit_percent)
    });
    let phases = diff.phases.iter().filter(is_over).collect();
    (can_judge(diff) || workload.is_some()).then_some(OverLimit { phases, is_workload })
}

/// Why like prompts took another time, apart from the speed of like chunks. Each has the base's figure and the new.
pub enum Reason {
    /// The share of the prompt tokens that was cached.
    CacheHits([f64; 2]),
    /// The tokens in an average chunk.
    ChunkSize([f64; 2]),
    /// The share of the time in flight in which a rank ran no chunk.
    Idle([f64; 2]),
}

/// There are none unless the workload is slower or faster.
pub fn reasons(workload: &Workload) -> Vec<Reason> {
    let sign = match workload.verdict {
        WorkloadVerdict::Slower => 1.0,
        WorkloadVerdict::Faster => -1.0,
        _ => return Vec::new(),
    };
    let both = |figure: fn(&Served) -> f64| [&workload.base, &workload.new].map(figure);
    let hits = both(|run| run.cached_tokens as f64 / (run.cached_tokens as f64 + run.computed_tokens as f64));
    let sizes = both(|run| run.computed_tokens as f64 / run.chunks as f64);
    let in_flight_ms = both(|run| run.in_flight_ms.unwrap_or(run.busy_ms));
    let idle_ms = both(|run| run.in_flight_ms.map_or(0.0, |ms| (ms - run.busy_ms).max(0.0)));
    let idle = [0, 1].map(|side| idle_ms[side] / in_flight_ms[side]);
    let change_ms = in_flight_ms[1] - in_flight_ms[0];
    let is_idle =
        sign * (idle[1] - idle[0]) >= NOTABLE_SHARE && (idle_ms[1] - idle_ms[0]) / change_ms >= MIN_OWN_SHARE;
    let found = [
        (sign * (hits[0] - hits[1]) >= NOTABLE_SHARE).then_some(Reason::CacheHits(hits)),
        (sign * (sizes[0] / sizes[1]).ln() >= NOTABLE_FACTOR.ln()).then_some(Reason::ChunkSize(sizes)),
        is_idle.then_some(Reason::Idle(idle)),
    ];
    found.into_iter().flatten().collect()
}

fn can_judge(diff: &Diff) -> bool {
    diff.phases.iter().any(|change| change.low_percent.is_some())
}

fn may_be_waiting(change: &PhaseChange) -> bool {
    is_collective(&change.phase) && change.new_wait_ms.is_none()
}

/// `chunk.total` stands for work with no probe.
fn culprit(diff: &Diff, verdict: Verdict) -> Option<&PhaseChange> {
    let is_own =
        |change: &&PhaseChange| change.self_delta_ms / (change.new_ms - change.base_ms) >= MIN_OWN_SHARE;
    let changed = diff.phases.iter().filter(|change| change.verdict == verdict && !may_be_waiting(change));
    // Times on two clocks cannot be compared, and the GPU's come first.
    let clock = changed.clone().next()?.clock;
    let on_clock = changed.filter(|change| change.clock == clock);
    let size = |a: &&PhaseChange, b: &&PhaseChange| a.self_delta_ms.abs().total_cmp(&b.self_delta_ms.abs());
    // One late rank of many adds little to the mean of a phase, and much to everybody's waiting.
    let is_on_late_rank =
        |change: &&PhaseChange| diff.causes.iter().any(|cause| cause.phase.as_ref() == Some(&change.phase));
    on_clock
        .filter(|change| is_own(change) || (verdict == Verdict::Slower && is_on_late_rank(change)))
        .max_by(size)
}
