//! What is wrong with a run, and how much time each thing cost it.
//!
//! Time is explained once. `stage` groups the ranks that did the same work, and `evidence` takes out the pauses that
//! were measured. What is left of a rank's time is compared with its peers' (`slow_ranks`), and then with that of like
//! chunks (`throttle`, `drift`, `stalls`). `slow_replicas`, `layers` and `uneven` make the other comparisons, and
//! `idle`, `recompute` and `failure` need none. Each adds its losses to the `ledger`, and `tally` sums them up.
//!
//! A wait is no rank's own time, so it is never a cause.

mod drift;
mod evidence;
mod failure;
mod idle;
mod layer_times;
mod layers;
mod ledger;
mod phase_blame;
mod recompute;
pub(crate) mod slow_chunks;
mod slow_ranks;
mod slow_replicas;
mod stage;
mod stalls;
mod tally;
mod throttle;
mod uneven;

use serde::Serialize;

use super::batches::AllBatches;
use super::collectives::Waits;
use super::requests::life::Lives;
use super::requests::timeline::Timeline;
use crate::model::{Clock, Layer, Trace};
use failure::Failures;
use ledger::Ledger;
use slow_chunks::SlowChunk;
use tally::Tally;

/// What can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CauseKind {
    /// Where the first error was raised.
    Failure,
    /// These ranks are slower than peers that did the same work.
    SlowRank,
    /// This layer is slower than layers of its kind.
    SlowLayer,
    /// Ranks wait because this phase is uneven, and the late one changes.
    UnevenPhase,
    /// Replicas wait for one that has more tokens.
    UnevenLoad,
    /// Stalls in garbage collections.
    Gc,
    /// Stalls in JIT compiles.
    Compile,
    /// Stalls in the device allocator.
    Allocator,
    /// The thread was off the CPU, or without the GIL, while it had work.
    CpuContention,
    /// The card's clock was held down.
    GpuThrottle,
    /// The GPU ran dry while the host was in this phase, for another reason.
    HostStall,
    /// A request was ready, and no chunk ran.
    BetweenChunks,
    /// Tokens were computed again after preemption.
    Recompute,
    /// Like chunks got slower with time.
    Drift,
    /// Outliers that none of these explains.
    SlowChunk,
}

/// One thing that is wrong. Whatever does not apply is `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// What it is.
    pub cause: CauseKind,
    /// The time that the job lost. `None` if the run has nothing to measure that against.
    pub ms: Option<f64>,
    /// How many chunks it affected.
    pub count: usize,
    /// The ranks to blame.
    pub ranks: Option<Vec<u32>>,
    /// The phase to blame. `chunk.total` stands for work with no probe.
    pub phase: Option<String>,
    /// The layer to blame.
    pub layer: Option<Layer>,
    /// The lost time as a share of the chunks' time, with any that was lost between them.
    pub percent: Option<f64>,
    /// How many times as long as it should the slow rank, layer or phase takes, or a chunk at the end of a drift.
    pub factor: Option<f64>,
    /// The step at which it cost most, or failed.
    pub step: Option<u64>,
    /// The clock that measured the loss.
    pub clock: Option<Clock>,
    /// Whether it follows from a pattern alone, since nothing recorded the compiles or preemptions themselves.
    pub inferred: bool,
}

#[derive(Default)]
pub(crate) struct Diagnosis {
    failures: Failures,
    tally: Tally,
    /// Those that lost the most time first.
    pub(crate) slow_chunks: Vec<SlowChunk>,
    /// How many chunks had enough like chunks to be judged by.
    pub(crate) judged_chunks: usize,
}

/// That of a trace that is all in memory.
pub(crate) fn diagnose(trace: &Trace, batches: &AllBatches<'_>, waits: &Waits) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    diagnosis.add(trace, batches, waits);
    diagnosis
}

impl Diagnosis {
    /// A cause is found by comparing ranks and phases, so the filters on those do not apply.
    pub(crate) fn add(&mut self, trace: &Trace, batches: &AllBatches<'_>, waits: &Waits) {
        let mut stages = stage::stages(trace, batches, waits);
        let mut ledger = Ledger::new(batches, waits, &stages);
        let mut slow_chunks = std::mem::take(&mut self.slow_chunks);
        for stage in &mut stages {
            evidence::charge_pauses(stage, &mut ledger);
            slow_ranks::charge(stage, &mut ledger);
            stage.learn_usual_times();
            throttle::charge(stage, &mut ledger);
            drift::charge(stage, &mut ledger);
            slow_chunks.extend(stalls::charge(stage, &mut ledger));
            uneven::charge_phases(stage, &mut ledger);
        }
        slow_replicas::charge(&mut stages, &mut ledger);
        uneven::charge_loads(&stages, &mut ledger);
        layers::charge(&stages, &mut ledger);

        let timeline = Timeline::new(trace, &batches.all);
        let lives = Lives::new(trace, &timeline);
        idle::charge(&stages, &batches.all, &timeline, &lives, &mut ledger);
        recompute::charge(&stages, &batches.all, &lives, &mut ledger);

        self.failures.add(trace, &batches.all);
        self.tally.add(&ledger);
        self.slow_chunks = slow_chunks::worst(slow_chunks);
        self.judged_chunks += stage::judged_batches(&stages);
    }

    /// The costliest first, after any failure.
    pub(crate) fn causes(&self, trace: &Trace) -> Vec<Cause> {
        self.failures.first(trace).into_iter().chain(self.tally.causes(trace)).collect()
    }
}
