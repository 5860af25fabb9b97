//! Gathers the answers that `prefill-trace report` shows.

mod chunk_figures;
mod in_portions;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use trace_runtime::__private::schema::phase;

use crate::analysis::batches::batches;
use crate::analysis::causes::Cause;
use crate::analysis::causes::slow_chunks::SlowChunk;
use crate::analysis::collectives::{Collective, Straggler};
use crate::analysis::cost::limits::Limit;
use crate::analysis::coverage::{Uncovered, uncovered};
use crate::analysis::growth::Growth;
use crate::analysis::phases::{HeatCell, LayerPhases, PhaseSummary, PhaseTable, RankPhases, chunk_ms};
use crate::analysis::prefix::PrefixRange;
use crate::analysis::problems;
use crate::analysis::rates::{LaunchBound, Throughput, launch_bound, throughput};
use crate::analysis::request_path::RequestPath;
use crate::analysis::requests::summary::{RequestSummary, RequestTally};
use crate::analysis::requests::{Request, explain};
use crate::analysis::setup::Setup;
use crate::model::last_seen::LastSeen;
use crate::model::plans::Plans;
use crate::model::{Clock, Recording, Trace};
use chunk_figures::ChunkFigures;
pub use in_portions::read_report;

const SLOWEST_REQUESTS: usize = 5;

/// What a trace shows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The run's name.
    pub run: String,
    /// What was run.
    pub setup: Setup,
    /// When the first of the chunks here began.
    pub started: Option<Timestamp>,
    /// When the last ended.
    pub ended: Option<Timestamp>,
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
    /// What is wrong, the costliest first, after any failure. It is empty for a healthy run.
    pub causes: Vec<Cause>,
    /// How many chunks had enough like chunks to be judged by, unsampled ones included.
    pub judged_chunks: usize,
    /// The time of `chunk.total` on each clock that has any, whichever phases are shown.
    pub chunk_ms: BTreeMap<Clock, f64>,
    /// The share of the chunks' time that is in no phase, or only in `layer` or `graph.replay`.
    pub uncovered_percent: Option<f64>,
    /// Where that time is.
    pub uncovered: Option<Uncovered>,
    /// The entries of a built-in recipe that found no place in this release of the engine.
    pub unfit_probes: Vec<String>,
    /// Where the requests' time went, if the trace has request rows.
    pub time_to_first_token: Option<FirstTokens>,
    /// The overlay's probes that have no row on any rank, in what was read.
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
    /// Whether all large phases grew alike in one prompt, as on a card that heats up. `growth` is empty then.
    pub growth_may_be_drift: bool,
    /// What the cost model behind `growth` cannot say.
    pub limits: Vec<Limit>,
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
    /// Whether rows far from the filter's steps or times were skipped.
    #[serde(skip)]
    pub is_partly_read: bool,
    /// Whether the filter keeps every rank.
    #[serde(skip)]
    pub(crate) has_every_rank: bool,
}

/// The time to first token of a report's requests.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct FirstTokens {
    /// Over all of them.
    #[serde(flatten)]
    pub summary: RequestSummary,
    /// The slowest few.
    pub slowest: Vec<Request>,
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

fn has_requests(trace: &Trace) -> bool {
    trace.has_request_rows() || trace.filter.request.is_some()
}

impl Trace {
    /// Analyses the trace. An incomplete one is analysed as far as it goes.
    pub fn report(&self) -> Report {
        let mut chunks = ChunkFigures::default();
        chunks.add(self);
        let mut requests = RequestTally::new(SLOWEST_REQUESTS);
        if has_requests(self) {
            requests.add(explain(self, &batches(self), SLOWEST_REQUESTS).requests);
        }
        self.report_of(chunks, requests)
    }

    /// This looks at no chunk or request row, since those may not be in memory.
    fn report_of(&self, chunks: ChunkFigures, requests: RequestTally) -> Report {
        let table = PhaseTable::new(self);
        let problems = problems::sentences_with(self, &chunks.disagreements);
        let chunk_ms = [Clock::Cuda, Clock::Host].into_iter().zip(chunk_ms(self.selected()));
        let chunk_count = chunks.chunks(self);
        let (collectives, stragglers) = chunks.waits.into_lists(self);
        let (growing, limits) = chunks.cost_model.unwrap_or_default();
        let (summary, slowest) = requests.finish();
        let request = chunks.request.map(|path| RequestPath { entry: slowest.first().cloned(), ..path });
        let has_first_tokens = self.has_request_rows() && summary.count > 0;
        let (started, ended) = chunks.times.unzip();
        let uncovered = uncovered(self);
        Report {
            run: self.run.clone(),
            setup: Setup::of(self),
            started,
            ended,
            complete: problems.is_empty(),
            problems,
            omissions: self.omissions(),
            last_seen: self.recordings.iter().filter_map(|recording| recording.last_seen.clone()).collect(),
            ranks: self.ranks().into_iter().filter(|&rank| self.filter.keeps_rank(rank)).collect(),
            ranks_renumbered: self.is_renumbered,
            chunks: chunk_count,
            causes: chunks.diagnosis.causes(self),
            judged_chunks: chunks.diagnosis.judged_chunks,
            chunk_ms: chunk_ms.filter(|&(_, ms)| ms > 0.0).collect(),
            time_to_first_token: has_first_tokens.then_some(FirstTokens { summary, slowest }),
            uncovered_percent: uncovered.as_ref().map(|uncovered| uncovered.percent),
            uncovered,
            unfit_probes: unfit_probes(self),
            never_fired: never_fired(self),
            skipped: skipped(self),
            phases: table.phases(),
            by_layer: table.by_layer(),
            by_rank: table.by_rank(),
            by_prefix: chunks.prefixes.ranges(self),
            layer_by_rank: table.layer_by_rank(),
            growth: growing.phases,
            growth_may_be_drift: growing.may_be_drift,
            limits,
            slow_chunks: chunks.diagnosis.slow_chunks,
            launch_bound: launch_bound(self, &table),
            throughput: throughput(self),
            plans: plans(self),
            collectives,
            stragglers,
            request,
            is_partly_read: self.is_partly_read(),
            has_every_rank: self.selected().count() == self.recordings.len(),
        }
    }

    /// Whether its processes started, and had nothing to record.
    pub fn is_empty(&self) -> bool {
        let has_work = |recording: &Recording| {
            !recording.chunks.is_empty() || !recording.fired.is_empty() || !recording.gaps.is_empty()
        };
        !self.recordings.iter().any(has_work) && !self.has_request_rows() && self.omissions().is_empty()
    }
}

fn never_fired(trace: &Trace) -> Vec<String> {
    let has_fired = |phase: &str| {
        let Some(name) = trace.names.find(phase) else { return false };
        trace.recordings.iter().any(|recording| recording.fired.contains(&name))
    };
    let opens = trace.recordings.iter().filter_map(|recording| recording.open.as_ref());
    let declared: BTreeSet<_> = opens.flat_map(|open| &open.probes).collect();
    declared.into_iter().filter(|phase| !has_fired(phase)).cloned().collect()
}

fn unfit_probes(trace: &Trace) -> Vec<String> {
    let opens = trace.all_recordings().filter_map(|recording| recording.open.as_ref());
    BTreeSet::from_iter(opens.flat_map(|open| &open.pt_unfit)).into_iter().cloned().collect()
}

fn skipped(trace: &Trace) -> Vec<Skipped> {
    let skips: BTreeSet<_> =
        trace.recordings.iter().flat_map(|recording| &recording.skips).cloned().collect();
    skips.into_iter().map(|(phase, reason)| Skipped { phase, reason }).collect()
}

fn plans(trace: &Trace) -> Option<Plans> {
    let mut all = Plans::default();
    for recording in trace.selected() {
        all.merge(recording.plans);
    }
    (all.pieces > 0 && trace.filter.keeps_phase(phase::INDEXER_PLAN)).then_some(all)
}
