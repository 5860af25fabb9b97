//! Collects the losses of the chunks that are in memory.

use std::collections::BTreeMap;

use super::CauseKind;
use super::stage::{Stage, StageChunk, StageId};
use crate::analysis::batches::AllBatches;
use crate::analysis::collectives::Waits;
use crate::model::{LayerId, PhaseKey};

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
    pub(super) fn cause(&self) -> (CauseKind, Option<PhaseKey>, Option<LayerId>) {
        match self.kind {
            CauseKind::SlowLayer => (self.kind, self.phase, self.layer),
            CauseKind::SlowRank | CauseKind::UnevenPhase => (self.kind, self.phase, None),
            _ => (self.kind, None, None),
        }
    }
}

/// The chunks' time that a loss is a share of.
#[derive(Clone, Copy, Default)]
pub(super) struct Time {
    pub(super) sampled_ms: f64,
    pub(super) all_ms: f64,
}

impl Time {
    pub(super) fn for_kind(&self, kind: CauseKind) -> f64 {
        use CauseKind::{HostStall, SlowLayer, SlowRank, UnevenLoad, UnevenPhase};
        let needs_spans = matches!(kind, SlowRank | SlowLayer | UnevenPhase | UnevenLoad | HostStall);
        if needs_spans { self.sampled_ms } else { self.all_ms }
    }
}

pub(super) struct Ledger {
    pub(super) losses: Vec<Loss>,
    /// For each batch, the lowest of those that ran in step with it.
    round_of_batch: Vec<usize>,
    joins_replicas: bool,
    /// By replica. Replicas that run in step are one.
    pub(super) times: BTreeMap<Option<u32>, Time>,
}

impl Ledger {
    pub(super) fn new(batches: &AllBatches<'_>, waits: &Waits, stages: &[Stage<'_>]) -> Self {
        let mut round_of_batch = Vec::from_iter(0..batches.all.len());
        for round in &waits.rounds {
            round.iter().for_each(|&batch| round_of_batch[batch] = round[0]);
        }
        let joins_replicas = waits.rounds.iter().any(|round| round.len() > 1);
        let mut ledger = Self { losses: Vec::new(), round_of_batch, joins_replicas, times: BTreeMap::new() };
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

    pub(super) fn replica(&self, stage: StageId) -> Option<u32> {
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

    /// Ranks that run in step lose time together, so the job loses only as much as the worst of them.
    pub(super) fn longest_in_each_round<'b>(&self, losses: &[&'b Loss]) -> Vec<&'b Loss> {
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
}
