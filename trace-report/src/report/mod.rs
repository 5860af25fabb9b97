//! Gathers the answers that `prefill-trace report` shows.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::analysis::batches::Batch;
use crate::analysis::phases::{Cells, chunk_ms};
use crate::analysis::slow::Models;
use crate::*;

/// What a trace shows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The run's name.
    pub run: String,
    /// Whether there are no problems.
    pub complete: bool,
    /// See [`Trace::problems`].
    pub problems: Vec<String>,
    /// See [`Trace::omissions`].
    pub omissions: Vec<String>,
    /// Where the ranks that wrote no close row are, or were when they died.
    pub last_seen: Vec<LastSeen>,
    /// The ranks that have rows.
    pub ranks: Vec<u32>,
    /// Whether its replicas each count their ranks from 0, and are numbered one after another here.
    pub ranks_renumbered: bool,
    /// How many chunks ran. One that several ranks shared counts once.
    pub chunks: usize,
    /// The time of `chunk.total` on each clock that has any, whichever phases are shown.
    pub chunk_ms: BTreeMap<Clock, f64>,
    /// The overlay's probes that have no row on any rank.
    pub never_fired: Vec<String>,
    /// Probes that were reached where they could not be timed.
    pub skipped: Vec<Skipped>,
    /// Each phase on each clock over all ranks, costliest first.
    pub phases: Vec<PhaseSummary>,
    /// The same for each layer.
    pub by_layer: Vec<LayerPhases>,
    /// The same for each rank.
    pub by_rank: Vec<RankPhases>,
    /// Each phase's cost in chunks with short and with long prefixes.
    pub by_prefix: Vec<PrefixRange>,
    /// Each rank's own work in each layer.
    pub layer_by_rank: Vec<HeatCell>,
    /// The phases that grow with the prefix, fastest first.
    pub growth: Vec<Growth>,
    /// The chunks that were slowest for their shape.
    pub slow_chunks: Vec<SlowChunk>,
    /// Phases in which the GPU waits for the host.
    pub launch_bound: Vec<LaunchBound>,
    /// Rates from size fields.
    pub throughput: Vec<Throughput>,
    /// What the indexer's planner did, if it was traced.
    pub plans: Option<Plans>,
    /// Collectives as transfer and waiting.
    pub collectives: Vec<Collective>,
    /// Ranks that kept others waiting in collectives, worst first.
    pub stragglers: Vec<Straggler>,
    /// The request that the filter follows.
    pub request: Option<RequestPath>,
}

/// A probe that was reached where it could not be timed.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Its phase.
    pub phase: String,
    /// `graph_capture` or `torch_compile`.
    pub reason: String,
}

impl Trace {
    /// Analyses the trace. An incomplete one is analysed as far as it goes.
    pub fn report(&self) -> Report {
        let (batches, cells) = (self.batches(), Cells::new(self));
        let (problems, samples) = (self.problems_in(&batches), self.samples(&batches));
        let (models, (collectives, stragglers)) = (Models::new(self, &samples), self.collectives(&batches));
        let skips: BTreeSet<_> =
            self.recordings.iter().flat_map(|recording| &recording.skips).cloned().collect();
        Report {
            run: self.recordings[0].run.clone(),
            complete: problems.is_empty(),
            problems,
            omissions: self.omissions(),
            last_seen: self.recordings.iter().filter_map(|recording| recording.last_seen.clone()).collect(),
            ranks: self.ranks().into_iter().filter(|&rank| self.filter.keeps_rank(rank)).collect(),
            ranks_renumbered: self.is_renumbered,
            chunks: self.count_chunks(&batches),
            chunk_ms: [Clock::Cuda, Clock::Host]
                .into_iter()
                .zip(chunk_ms(self.selected()))
                .filter(|&(_, ms)| ms > 0.0)
                .collect(),
            never_fired: self.never_fired(),
            skipped: skips.into_iter().map(|(phase, reason)| Skipped { phase, reason }).collect(),
            phases: cells.phases(),
            by_layer: cells.by_layer(),
            by_rank: cells.by_rank(),
            by_prefix: self.by_prefix(4),
            layer_by_rank: cells.layer_by_rank(),
            growth: models.growth(),
            slow_chunks: models.slow_chunks(),
            launch_bound: self.launch_bound(&cells),
            throughput: self.throughput(),
            plans: self.plans(),
            collectives,
            stragglers,
            request: self.request_path(&batches),
        }
    }

    /// Whether its ranks started, and had nothing to record.
    pub fn is_empty(&self) -> bool {
        let has_work = |recording: &crate::model::Recording| {
            !recording.chunks.is_empty() || !recording.fired.is_empty() || !recording.gaps.is_empty()
        };
        !self.recordings.iter().any(has_work) && self.omissions().is_empty()
    }

    /// Whether some rank ran the overlay with this hash.
    pub fn ran_overlay(&self, hash: &str) -> bool {
        let mut opens = self.recordings.iter().filter_map(|recording| recording.open.as_ref());
        opens.any(|open| open.overlay.as_deref() == Some(hash))
    }

    fn count_chunks(&self, batches: &[Batch<'_>]) -> usize {
        // Steps that only decode have no identity, so each replica counts as many as its busiest rank.
        let mut decode_steps = BTreeMap::<_, usize>::new();
        for recording in self.selected() {
            let own = recording
                .chunks
                .iter()
                .filter(|chunk| chunk.is_selected && chunk.identity.is_empty() && chunk.has_begun);
            let most = decode_steps.entry(recording.position_in("dp")).or_default();
            *most = own.count().max(*most);
        }
        let is_counted = |batch: &&Batch<'_>| self.kept_chunks(batch).next().is_some();
        batches.iter().filter(is_counted).count() + decode_steps.values().sum::<usize>()
    }

    fn never_fired(&self) -> Vec<String> {
        let has_fired = |phase: &str| {
            self.names
                .find(phase)
                .is_some_and(|name| self.recordings.iter().any(|recording| recording.fired.contains(&name)))
        };
        let opens = self.recordings.iter().filter_map(|recording| recording.open.as_ref());
        let declared: BTreeSet<_> = opens.flat_map(|open| &open.probes).collect();
        declared.into_iter().filter(|phase| !has_fired(phase)).cloned().collect()
    }
}
