//! Compares a rank or a layer with the others, phase by phase.

use std::collections::BTreeMap;

use trace_runtime::__private::schema::phase::is_collective;

use crate::analysis::phases::PhaseSummary;
use crate::model::Clock;
use crate::statistics::median;

/// The rank or layer with the most self time in a phase, beside the median of the others.
pub struct Excess<'a, T> {
    /// The rank or layer.
    pub owner: T,
    /// Its figures for the phase.
    pub phase: &'a PhaseSummary,
    /// The self time of the others.
    pub usual_ms: f64,
    pub(super) usual_median_ms: f64,
    pub(super) peers: usize,
}

impl<T> Excess<'_, T> {
    pub(super) fn ms(&self) -> f64 {
        self.phase.self_ms - self.usual_ms
    }
}

/// One for each phase that several groups have. A collective's time is mostly waiting, so it has none.
pub(super) fn excesses<'a, T: Copy>(
    groups: impl Iterator<Item = (T, &'a [PhaseSummary])>,
    clock: Clock,
) -> Vec<Excess<'a, T>> {
    let mut by_phase = BTreeMap::<_, Vec<_>>::new();
    for (owner, phases) in groups {
        for phase in phases.iter().filter(|phase| phase.clock == clock && !is_collective(&phase.phase)) {
            by_phase.entry(&phase.phase).or_default().push((owner, phase));
        }
    }
    let mut excesses = Vec::new();
    for mut all in by_phase.into_values() {
        all.sort_by(|a, b| a.1.self_ms.total_cmp(&b.1.self_ms));
        if let [others @ .., (owner, phase)] = &all[..]
            && !others.is_empty()
        {
            excesses.push(Excess {
                owner: *owner,
                phase,
                usual_ms: median(others.iter().map(|(_, other)| other.self_ms)),
                usual_median_ms: median(others.iter().map(|(_, other)| other.median_ms)),
                peers: others.len(),
            });
        }
    }
    excesses
}

pub(super) fn largest<'a, T>(excesses: impl Iterator<Item = Excess<'a, T>>) -> Option<Excess<'a, T>> {
    excesses.max_by(|a, b| a.ms().total_cmp(&b.ms()))
}
