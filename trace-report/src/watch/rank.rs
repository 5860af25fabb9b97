//! One rank at one moment.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use trace_runtime::__private::schema::group;
use trace_runtime::__private::{FlightSnapshot, Gauge, RecordKind};

use crate::model::last_seen::{self, GpuPosition, LastSeen, Position};
use crate::runs::catalog::Process;
use crate::runs::launch::Launch;
use crate::runs::life::{Ending, Life};
use crate::runs::tail::RecentPhase;

/// The writer and the pulse each beat ten times a second.
const SILENCE: Duration = Duration::from_secs(2);

/// Whether a rank is making progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RankState {
    /// It is starting, working, or idle.
    Running,
    /// It has work that has not moved for too long, or its whole process is frozen.
    Stalled,
    /// Its process ended in the middle of work, or while the rest of its server went on.
    Dead,
    /// It has stopped recording.
    Closed,
    /// Its trace is not closed, and its flight ring cannot be found.
    Unknown,
    /// It was killed while idle with nothing unwritten, and so was the rest of its server.
    Stopped,
}

impl RankState {
    /// The higher, the more it needs attention.
    pub(super) fn urgency(self) -> u8 {
        match self {
            Self::Closed => 0,
            Self::Stopped => 1,
            Self::Unknown => 2,
            Self::Running => 3,
            Self::Stalled => 4,
            Self::Dead => 5,
        }
    }
}

/// What holds up a stalled rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StuckOn {
    /// No launched span is waiting for the GPU.
    Host,
    /// A launched span does not finish.
    Gpu,
}

/// One rank at one moment. Figures that only the flight ring has are absent without it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RankStatus {
    /// The rank. Replicas that each count from 0 are numbered one after another.
    pub rank: u32,
    /// Its position in the `dp` group.
    pub replica: Option<u32>,
    /// Its process, as its own container numbers it.
    pub pid: Option<u64>,
    /// Its host's name.
    pub host: Option<String>,
    /// Whether it is making progress.
    pub state: RankState,
    /// What holds it up.
    pub stuck_on: Option<StuckOn>,
    /// Whether no thread of its process runs at all, as under SIGSTOP or a debugger.
    pub frozen: bool,
    /// Whether it is still starting up.
    pub starting: bool,
    /// The phases that its host is inside, outermost first.
    pub open: Vec<String>,
    /// The same for each of its threads, with layer and chunk. `open` is the first one's.
    pub threads: Vec<Position>,
    /// Where each of its streams with unfinished work has got to.
    pub streams: Vec<GpuPosition>,
    /// New tokens a second over the last ten seconds, in chunks that are in scope, sampled or not.
    pub tokens_per_second: Option<u64>,
    /// All those tokens so far.
    pub tokens: Option<u64>,
    /// Spans that are open or waiting.
    pub queue_depth: Option<u64>,
    /// The most that there may be.
    pub queue_limit: Option<u64>,
    /// Spans that are in its files.
    pub written: Option<u64>,
    /// Spans that are lost.
    pub lost: Option<u64>,
    /// Whether recording is paused.
    pub paused: bool,
    /// Whether its writer cannot write, or has not been heard from.
    pub writer_blocked: bool,
    /// The phases at the end of its file, costliest first.
    pub recent_phases: Vec<RecentPhase>,
    /// Whether its process answers `prefill-trace capture`.
    #[serde(skip)]
    pub can_capture: bool,
    /// Its place among the pipeline stages.
    #[serde(skip)]
    pub(super) stage: Option<u32>,
    /// How many ranks share its experts.
    #[serde(skip)]
    pub(super) expert_ranks: Option<u32>,
    /// Whether it has lately made a collective with other replicas.
    #[serde(skip)]
    pub(super) meets_other_replicas: bool,
}

/// The process that stands for each rank now, with its index among `processes`, in order of rank.
pub(super) fn current_ranks(
    launch: &Launch<'_>,
    processes: &[Process],
    stall_after: Duration,
) -> Vec<(usize, RankStatus)> {
    let mut by_rank = BTreeMap::<u32, Vec<(usize, &Life)>>::new();
    for &(index, life) in &launch.members {
        by_rank.entry(launch.rank_of(life)).or_default().push((index, life));
    }
    let current = |mut holders: Vec<(usize, &Life)>| {
        // A forked child that has come and gone must not hide its parent, nor an idle one its hang.
        if holders.iter().any(|(_, life)| life.ending == Ending::Alive) {
            holders.retain(|(_, life)| life.ending == Ending::Alive);
        } else {
            holders = Vec::from_iter(holders.into_iter().max_by_key(|(_, life)| life.end_ns()));
        }
        let statuses = holders
            .into_iter()
            .map(|(index, life)| (index, RankStatus::new(launch, life, &processes[index], stall_after)));
        statuses.max_by_key(|(_, status)| status.state.urgency())
    };
    by_rank.into_values().filter_map(current).collect()
}

impl RankStatus {
    /// The ranks that meet in its collectives have the same.
    pub(super) fn group(&self) -> [Option<u32>; 2] {
        [self.replica, self.stage]
    }

    fn new(launch: &Launch<'_>, life: &Life, process: &Process, stall_after: Duration) -> Self {
        let rank = launch.rank_of(life);
        let ring = process.ring.as_ref().map(|ring| &ring.snapshot);
        let gauge = |gauge| ring.map(|ring| ring.gauge(gauge));
        let live_ring = ring.filter(|_| life.ending == Ending::Alive);
        let is_silent =
            |gauge, patience| live_ring.is_some_and(|ring| has_been_silent(ring, gauge, patience));
        let seen = ring.filter(|_| life.ending != Ending::Closed).map(|ring| LastSeen::new(rank, ring));
        let (threads, streams) = seen.map(|seen| (seen.threads, seen.streams)).unwrap_or_default();

        let starting = process.is_starting || live_ring.is_some_and(is_in_startup);
        let frozen = is_silent(Gauge::PulseNs, stall_after.max(SILENCE / 2));
        let stuck_on = match live_ring {
            _ if frozen => Some(StuckOn::Host),
            Some(_) if !starting => what_is_stuck(&threads, &streams, stall_after),
            _ => None,
        };
        let state = match life.ending {
            Ending::Closed => RankState::Closed,
            Ending::Idle if launch.was_stopped(life) => RankState::Stopped,
            Ending::Idle | Ending::Abrupt => RankState::Dead,
            Ending::Alive if stuck_on.is_some() => RankState::Stalled,
            Ending::Alive if ring.is_some() || starting => RankState::Running,
            Ending::Alive | Ending::Unknown => RankState::Unknown,
        };
        let is_writer_silent = is_silent(Gauge::HeartbeatNs, SILENCE);
        let live_gauge = |gauge| live_ring.map(|ring| ring.gauge(gauge));
        let close = process.tail.close.as_ref();
        let idle = process.tail.idle.as_ref();
        Self {
            rank,
            replica: life.replica(),
            pid: life.open.pid,
            host: life.open.host.clone(),
            state,
            stuck_on,
            frozen,
            starting,
            open: threads.first().map(|thread| thread.open.clone()).unwrap_or_default(),
            threads,
            streams,
            tokens_per_second: live_gauge(Gauge::TokensPerSecond).filter(|_| !is_writer_silent),
            tokens: gauge(Gauge::Tokens),
            queue_depth: gauge(Gauge::QueueDepth),
            queue_limit: gauge(Gauge::QueueLimit),
            written: close
                .map(|close| close.written)
                .or(gauge(Gauge::Written))
                .or(idle.map(|idle| idle.written)),
            lost: close.map(|close| close.lost).or(gauge(Gauge::Lost)).or(idle.map(|idle| idle.lost)),
            paused: live_gauge(Gauge::Paused) == Some(1),
            writer_blocked: is_writer_silent || live_gauge(Gauge::WriteFailing) == Some(1),
            recent_phases: Vec::new(),
            can_capture: life.open.pt_can_capture,
            stage: life.open.pipeline_stage(),
            meets_other_replicas: false,
            expert_ranks: process
                .engine
                .as_ref()
                .and_then(|engine| engine.parallel.get(group::EXPERT).copied()),
        }
    }
}

/// A gauge that was never set says nothing.
fn has_been_silent(ring: &FlightSnapshot, gauge: Gauge, patience: Duration) -> bool {
    let beat_ns = ring.gauge(gauge);
    beat_ns > 0 && Duration::from_nanos(last_seen::now_ns(ring).saturating_sub(beat_ns)) > patience
}

fn is_in_startup(ring: &FlightSnapshot) -> bool {
    ring.records
        .iter()
        .any(|record| record.end_ns.is_none() && record.kind == RecordKind::Unrecorded { is_startup: true })
}

fn what_is_stuck(threads: &[Position], streams: &[GpuPosition], stall_after: Duration) -> Option<StuckOn> {
    let is_late = |seconds: f64| seconds > stall_after.as_secs_f64();
    let late_thread = threads.first().filter(|thread| is_late(thread.quiet_seconds));
    match (streams.first(), late_thread) {
        (Some(stream), _) if is_late(stream.quiet_seconds) => Some(StuckOn::Gpu),
        (None, Some(_)) => Some(StuckOn::Host),
        // The host may be waiting for a GPU that is still working through its chunk, or an earlier one.
        (Some(stream), Some(thread)) if !thread.is_unrecorded && stream.step > thread.step => {
            Some(StuckOn::Host)
        }
        _ => None,
    }
}
