//! Sums losses into causes, and keeps those that matter.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::stage::{Stage, StageChunk, StageId};
use super::{Cause, CauseKind};
use crate::analysis::batches::AllBatches;
use crate::analysis::collectives::Waits;
use crate::model::{Clock, LayerId, PhaseKey, Trace};
use crate::statistics::{median, percent};

/// A cause must cost this share of a replica's time, or else this much in one chunk.
const NOTABLE_SHARE: f64 = 0.03;
const NOTABLE_STALL_MS: f64 = 250.0;
/// A phase or layer is named if it has this share of the loss.
const MAIN_SHARE: f64 = 0.75;
/// A rank is named if it lost this share of what the worst one did.
const RANK_SHARE: f64 = 0.2;

/// The time that one chunk lost to one cause.
#[derive(Clone, Copy)]
pub(super) struct Loss {
    pub(super) kind: CauseKind,
    /// 0 if it cannot be measured.
    pub(super) ms: f64,
    pub(super) stage: StageId,
    pub(super) batch: usize,
    pub(super) step: u64,
    pub(super) is_before_chunk: bool,
    pub(super) rank: Option<u32>,
    pub(super) phase: Option<PhaseKey>,
    pub(super) layer: Option<LayerId>,
    pub(super) factor: Option<f64>,
    pub(super) is_inferred: bool,
}

impl Loss {
    pub(super) fn new(kind: CauseKind, ms: f64, stage: StageId, chunk: &StageChunk<'_>) -> Self {
        Self {
            kind,
            ms,
            stage,
            batch: chunk.batch,
            step: chunk.step(),
            is_before_chunk: false,
            rank: None,
            phase: None,
            layer: None,
            factor: None,
            is_inferred: false,
        }
    }

    /// Each slow phase and layer is a cause of its own. Stalls are one cause wherever they fall.
    fn cause(&self) -> (CauseKind, Option<PhaseKey>, Option<LayerId>) {
        match self.kind {
            CauseKind::SlowLayer => (self.kind, self.phase, self.layer),
            CauseKind::SlowRank | CauseKind::UnevenPhase => (self.kind, self.phase, None),
            _ => (self.kind, None, None),
        }
    }
}

/// The chunks' time that a loss is a share of.
#[derive(Clone, Copy, Default)]
struct Time {
    sampled_ms: f64,
    all_ms: f64,
}

impl Time {
    fn for_kind(&self, kind: CauseKind) -> f64 {
        use CauseKind::{HostStall, SlowLayer, SlowRank, UnevenLoad, UnevenPhase};
        let needs_spans = matches!(kind, SlowRank | SlowLayer | UnevenPhase | UnevenLoad | HostStall);
        if needs_spans { self.sampled_ms } else { self.all_ms }
    }
}

pub(super) struct Ledger<'a> {
    trace: &'a Trace,
    losses: Vec<Loss>,
    /// For each batch, the lowest of those that ran in step with it.
    round_of_batch: Vec<usize>,
    joins_replicas: bool,
    /// By replica. Replicas that run in step are one.
    times: BTreeMap<Option<u32>, Time>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(
        trace: &'a Trace,
        batches: &AllBatches<'_>,
        waits: &Waits,
        stages: &[Stage<'_>],
    ) -> Self {
        let mut round_of_batch = Vec::from_iter(0..batches.all.len());
        for round in &waits.rounds {
            round.iter().for_each(|&batch| round_of_batch[batch] = round[0]);
        }
        let joins_replicas = waits.rounds.iter().any(|round| round.len() > 1);
        let mut ledger =
            Self { trace, losses: Vec::new(), round_of_batch, joins_replicas, times: BTreeMap::new() };
        let mut longest_ms = BTreeMap::<_, f64>::new();
        for stage in stages {
            for (_, chunk) in stage.warm_chunks() {
                let round = (stage.id.replica, stage.id.is_sampled, chunk.batch);
                let longest_ms = longest_ms.entry(round).or_default();
                *longest_ms = chunk.total_ms().max(*longest_ms);
            }
        }
        for ((replica, is_sampled, _), ms) in longest_ms {
            let time = ledger.times.entry(replica).or_default();
            time.all_ms += ms;
            time.sampled_ms += if is_sampled { ms } else { 0.0 };
        }
        if joins_replicas {
            let longest = ledger.times.values().copied().max_by(|a, b| a.all_ms.total_cmp(&b.all_ms));
            ledger.times = BTreeMap::from_iter(longest.map(|time| (None, time)));
        }
        ledger
    }

    pub(super) fn round(&self, batch: usize) -> usize {
        self.round_of_batch[batch]
    }

    fn replica(&self, stage: StageId) -> Option<u32> {
        stage.replica.filter(|_| !self.joins_replicas)
    }

    pub(super) fn add(&mut self, loss: Loss) {
        if loss.ms >= 0.0 {
            self.losses.push(loss);
        }
    }

    /// Takes back the losses of a stage that a later comparison has explained better.
    pub(super) fn withdraw(&mut self, stage: StageId, is_explained: impl Fn(&Loss) -> bool) {
        self.losses.retain(|loss| loss.stage != stage || !is_explained(loss));
    }

    /// The costliest first.
    pub(super) fn into_causes(self) -> Vec<Cause> {
        let mut by_cause = HashMap::<_, Vec<&Loss>>::default();
        for loss in &self.losses {
            by_cause.entry(loss.cause()).or_default().push(loss);
        }
        let mut causes: Vec<_> = by_cause.into_values().filter_map(|losses| self.cause(&losses)).collect();
        causes.sort_by(|a, b| {
            let by_time = b.ms.unwrap_or(0.0).total_cmp(&a.ms.unwrap_or(0.0));
            by_time.then((a.cause, &a.phase, &a.layer).cmp(&(b.cause, &b.phase, &b.layer)))
        });
        causes
    }

    /// `None` if it does not matter.
    fn cause(&self, losses: &[&Loss]) -> Option<Cause> {
        let counted = self.longest_in_each_round(losses);
        let worst = *counted.iter().max_by(|a, b| a.ms.total_cmp(&b.ms))?;
        let ms: f64 = counted.iter().map(|loss| loss.ms).sum();
        let is_measured = ms > 0.0;
        // Only a fault that the hardware or the allocator itself reports is worth naming with no cost to show.
        let is_reported = matches!(worst.kind, CauseKind::Allocator | CauseKind::GpuThrottle);
        if !(if is_measured { self.is_notable(&counted, worst) } else { is_reported }) {
            return None;
        }
        let between_ms: f64 = counted.iter().filter(|loss| loss.is_before_chunk).map(|loss| loss.ms).sum();
        let chunks_ms: f64 = self.times.values().map(|time| time.for_kind(worst.kind)).sum();
        Some(Cause {
            cause: worst.kind,
            ms: is_measured.then_some(ms),
            count: counted.iter().map(|loss| self.round(loss.batch)).collect::<BTreeSet<_>>().len(),
            ranks: blamed_ranks(losses),
            phase: main_place(&counted, |loss| loss.phase).map(|key| self.trace.phase(key).into()),
            layer: main_place(&counted, |loss| loss.layer).map(|layer| self.trace.layer(layer)),
            percent: percent(ms, chunks_ms + between_ms)
                .filter(|_| is_measured)
                .map(|share| share.min(100.0)),
            factor: Some(median(counted.iter().filter_map(|loss| loss.factor)))
                .filter(|factor| factor.is_finite()),
            step: is_measured.then_some(worst.step),
            clock: is_measured.then_some(worst.stage.clock),
            inferred: main_place(&counted, |loss| loss.is_inferred.then_some(())).is_some(),
        })
    }

    /// Ranks that run in step lose time together, so the job loses only as much as the worst of them.
    fn longest_in_each_round<'b>(&self, losses: &[&'b Loss]) -> Vec<&'b Loss> {
        let mut longest = BTreeMap::<_, &Loss>::new();
        for &loss in losses {
            let place = (self.round(loss.batch), loss.stage.position, loss.is_before_chunk);
            let longest = longest.entry(place).or_insert(loss);
            if loss.ms > longest.ms {
                *longest = loss;
            }
        }
        longest.into_values().collect()
    }

    fn is_notable(&self, losses: &[&Loss], worst: &Loss) -> bool {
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
        let mut by_replica = BTreeMap::<_, f64>::new();
        for loss in losses {
            *by_replica.entry(self.replica(loss.stage)).or_default() += loss.ms;
        }
        let is_large = |(replica, ms): (&Option<u32>, &f64)| {
            let chunks_ms = self.times.get(replica).map_or(0.0, |time| time.for_kind(worst.kind));
            *ms >= (share * chunks_ms).max(least_ms)
        };
        worst.ms >= NOTABLE_STALL_MS || by_replica.iter().any(is_large)
    }
}

/// The place that has most of the loss, if one does.
fn main_place<T: PartialEq + Copy>(losses: &[&Loss], place: impl Fn(&Loss) -> Option<T>) -> Option<T> {
    let mut sums: Vec<(T, f64)> = Vec::new();
    for loss in losses {
        let Some(place) = place(loss) else { continue };
        match sums.iter_mut().find(|(other, _)| *other == place) {
            Some((_, ms)) => *ms += loss.ms,
            None => sums.push((place, loss.ms)),
        }
    }
    let all_ms: f64 = losses.iter().map(|loss| loss.ms).sum();
    sums.into_iter().find(|(_, ms)| *ms > MAIN_SHARE * all_ms).map(|(place, _)| place)
}

/// `None` if most of the loss is no rank's.
fn blamed_ranks(losses: &[&Loss]) -> Option<Vec<u32>> {
    let mut by_rank = BTreeMap::<_, f64>::new();
    for loss in losses {
        *by_rank.entry(loss.rank).or_default() += loss.ms;
    }
    let unplaced_ms = by_rank.remove(&None).unwrap_or(0.0);
    let worst_ms = by_rank.values().copied().reduce(f64::max)?;
    let blamed = by_rank.iter().filter(|(_, ms)| **ms >= RANK_SHARE * worst_ms).filter_map(|(rank, _)| *rank);
    (by_rank.values().sum::<f64>() >= unplaced_ms).then(|| blamed.collect())
}
