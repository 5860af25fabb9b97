//! Says which phase an excess is in, if it is in one.

use crate::model::PhaseKey;

/// The phase must have this share of the excess.
const MIN_SHARE: f64 = 0.6;
/// The rest may have slowed by at most this share of its own slowdown. Otherwise it is merely the largest.
const MAX_SLOWDOWN_OF_REST: f64 = 1.0 / 3.0;
/// A rest that is smaller than this shows nothing.
const MIN_REST_SHARE: f64 = 0.05;

#[derive(Clone, Copy)]
pub(super) struct PhaseExcess {
    pub(super) key: PhaseKey,
    pub(super) usual_ms: f64,
    pub(super) excess_ms: f64,
}

impl PhaseExcess {
    pub(super) fn factor(&self) -> f64 {
        1.0 + self.excess_ms / self.usual_ms
    }
}

pub(super) fn largest(phases: &[PhaseExcess]) -> Option<PhaseExcess> {
    phases.iter().copied().max_by(|a, b| a.excess_ms.total_cmp(&b.excess_ms))
}

pub(super) fn blamed(phases: &[PhaseExcess]) -> Option<PhaseExcess> {
    let worst = largest(phases)?;
    let usual_ms: f64 = phases.iter().map(|phase| phase.usual_ms).sum();
    let excess_ms: f64 = phases.iter().map(|phase| phase.excess_ms).sum();
    let rest_ms = usual_ms - worst.usual_ms;
    let rest_slowdown = (excess_ms - worst.excess_ms) / rest_ms;
    let is_alone =
        rest_ms < MIN_REST_SHARE * usual_ms || rest_slowdown <= MAX_SLOWDOWN_OF_REST * (worst.factor() - 1.0);
    (worst.excess_ms > 0.0 && worst.excess_ms >= MIN_SHARE * excess_ms && is_alone).then_some(worst)
}

/// Each phase's usual times and excesses added up, in the order in which the phases first come.
pub(super) fn summed(all: impl Iterator<Item = PhaseExcess>) -> Vec<PhaseExcess> {
    let mut sums: Vec<PhaseExcess> = Vec::new();
    for phase in all {
        match sums.iter_mut().find(|sum| sum.key == phase.key) {
            Some(sum) => {
                sum.usual_ms += phase.usual_ms;
                sum.excess_ms += phase.excess_ms;
            }
            None => sums.push(phase),
        }
    }
    sums
}
