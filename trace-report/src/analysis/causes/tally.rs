//! Sums losses into causes, and keeps those that matter. A long trace's losses come a portion at a time.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::ledger::{Ledger, Loss, Time};
use super::{Cause, CauseKind};
use crate::model::{Clock, LayerId, PhaseKey, Trace};
use crate::statistics::{median, percent};

/// A cause must cost this share of a replica's time, or else this much in one chunk.
const NOTABLE_SHARE: f64 = 0.03;
const NOTABLE_STALL_MS: f64 = 250.0;
/// A phase or layer is named if it has this share of the loss.
const MAIN_SHARE: f64 = 0.75;
/// A rank is named if it lost this share of what the worst one did.
const RANK_SHARE: f64 = 0.2;

#[derive(Default)]
pub(super) struct Tally {
    by_cause: HashMap<(CauseKind, Option<PhaseKey>, Option<LayerId>), Sum>,
    /// By replica. Replicas that run in step are one.
    times: BTreeMap<Option<u32>, Time>,
}

/// One cause's losses. Only `by_rank` has those that overlap a longer one.
#[derive(Default)]
struct Sum {
    worst: Option<Loss>,
    ms: f64,
    between_chunks_ms: f64,
    inferred_ms: f64,
    rounds: usize,
    factors: Vec<f64>,
    by_replica: BTreeMap<Option<u32>, f64>,
    by_rank: BTreeMap<Option<u32>, f64>,
    by_phase: HashMap<PhaseKey, f64>,
    by_layer: HashMap<LayerId, f64>,
}

impl Tally {
    pub(super) fn add(&mut self, ledger: &Ledger) {
        for (replica, time) in &ledger.times {
            let sum = self.times.entry(*replica).or_default();
            sum.sampled_ms += time.sampled_ms;
            sum.all_ms += time.all_ms;
        }
        let mut by_cause = HashMap::<_, Vec<&Loss>>::default();
        for loss in &ledger.losses {
            by_cause.entry(loss.cause()).or_default().push(loss);
        }
        for (cause, losses) in by_cause {
            self.by_cause.entry(cause).or_default().add(&losses, ledger);
        }
    }

    /// The costliest first.
    pub(super) fn causes(&self, trace: &Trace) -> Vec<Cause> {
        let mut causes: Vec<_> = self.by_cause.values().filter_map(|sum| self.cause(sum, trace)).collect();
        causes.sort_by(|a, b| {
            let by_time = b.ms.unwrap_or(0.0).total_cmp(&a.ms.unwrap_or(0.0));
            by_time.then((a.cause, &a.phase, &a.layer).cmp(&(b.cause, &b.phase, &b.layer)))
        });
        causes
    }

    /// `None` if it does not matter.
    fn cause(&self, sum: &Sum, trace: &Trace) -> Option<Cause> {
        let worst = sum.worst.as_ref()?;
        let is_measured = sum.ms > 0.0;
        // Only a fault that the hardware or the allocator itself reports is worth naming with no cost to show.
        let is_reported = matches!(worst.kind, CauseKind::Allocator | CauseKind::GpuThrottle);
        if !(if is_measured { self.is_notable(sum, worst) } else { is_reported }) {
            return None;
        }
        let chunks_ms: f64 = self.times.values().map(|time| time.for_kind(worst.kind)).sum();
        Some(Cause {
            cause: worst.kind,
            ms: is_measured.then_some(sum.ms),
            count: sum.rounds,
            ranks: sum.blamed_ranks(),
            phase: sum.main_place(&sum.by_phase).map(|key| trace.phase(key).into()),
            layer: sum.main_place(&sum.by_layer).map(|layer| trace.layer(layer)),
            percent: percent(sum.ms, chunks_ms + sum.between_chunks_ms)
                .filter(|_| is_measured)
                .map(|share| share.min(100.0)),
            factor: Some(median(sum.factors.iter().copied())).filter(|factor| factor.is_finite()),
            step: is_measured.then_some(worst.step),
            clock: is_measured.then_some(worst.stage.clock),
            inferred: sum.inferred_ms > MAIN_SHARE * sum.ms,
        })
    }

    fn is_notable(&self, sum: &Sum, worst: &Loss) -> bool {
        use CauseKind::{Compile, Gc, SlowLayer};
        // A host's own noise can add up to this much in any run.
        let (share, least_ms) = match (worst.kind, worst.stage.clock) {
            // One layer is a small part of a model.
            (SlowLayer, Clock::Cuda) => (NOTABLE_SHARE / 10.0, 10.0),
            (SlowLayer, Clock::Host) => (NOTABLE_SHARE / 10.0, 30.0),
            (_, Clock::Cuda) => (NOTABLE_SHARE, 30.0),
            (Gc | Compile, Clock::Host) => (NOTABLE_SHARE, 50.0),
            (_, Clock::Host) => (NOTABLE_SHARE, 100.0),
        };
        let is_large = |(replica, ms): (&Option<u32>, &f64)| {
            let chunks_ms = self.times.get(replica).map_or(0.0, |time| time.for_kind(worst.kind));
            *ms >= (share * chunks_ms).max(least_ms)
        };
        worst.ms >= NOTABLE_STALL_MS || sum.by_replica.iter().any(is_large)
    }
}

impl Sum {
    fn add(&mut self, losses: &[&Loss], ledger: &Ledger) {
        for loss in losses {
            *self.by_rank.entry(loss.rank).or_default() += loss.ms;
        }
        let counted = ledger.longest_in_each_round(losses);
        self.rounds += counted.iter().map(|loss| ledger.round(loss.batch)).collect::<BTreeSet<_>>().len();
        for &loss in &counted {
            if self.worst.is_none_or(|worst| loss.ms >= worst.ms) {
                self.worst = Some(*loss);
            }
            self.ms += loss.ms;
            self.between_chunks_ms += if loss.is_before_chunk { loss.ms } else { 0.0 };
            self.inferred_ms += if loss.is_inferred { loss.ms } else { 0.0 };
            self.factors.extend(loss.factor);
            *self.by_replica.entry(ledger.replica(loss.stage)).or_default() += loss.ms;
            if let Some(phase) = loss.phase {
                *self.by_phase.entry(phase).or_default() += loss.ms;
            }
            if let Some(layer) = loss.layer {
                *self.by_layer.entry(layer).or_default() += loss.ms;
            }
        }
    }

    /// The place that has most of the loss, if one does.
    fn main_place<T: Copy>(&self, by_place: &HashMap<T, f64>) -> Option<T> {
        by_place.iter().find(|(_, ms)| **ms > MAIN_SHARE * self.ms).map(|(place, _)| *place)
    }

    /// `None` if most of the loss is no rank's.
    fn blamed_ranks(&self) -> Option<Vec<u32>> {
        let unplaced_ms = self.by_rank.get(&None).copied().unwrap_or(0.0);
        let placed = self.by_rank.iter().filter_map(|(rank, ms)| Some(((*rank)?, *ms)));
        let worst_ms = placed.clone().map(|(_, ms)| ms).reduce(f64::max)?;
        let blamed = placed.clone().filter(|(_, ms)| *ms >= RANK_SHARE * worst_ms).map(|(rank, _)| rank);
        (placed.map(|(_, ms)| ms).sum::<f64>() >= unplaced_ms).then(|| blamed.collect())
    }
}
