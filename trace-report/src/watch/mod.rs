//! How each rank of a live job is doing, from its flight ring and the end of its file.

mod processes;
mod suspects;
mod tail;

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use trace_runtime::__private::Gauge;

use crate::read::ReadError;
use crate::whereabouts::{self, GpuPosition, LastSeen, Position};
use processes::Process;
pub use tail::RecentPhase;

/// A job at one moment.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The run's name.
    pub run: String,
    /// Other runs in the same place.
    pub other_runs: Vec<String>,
    /// The latest process of each rank.
    pub ranks: Vec<RankStatus>,
    /// Ranks of the job that have recorded nothing.
    pub missing_ranks: Vec<u32>,
    /// Ranks that are stalled inside a collective.
    pub waiting_ranks: Vec<u32>,
    /// The ranks that those wait for, and any that died or stalled on their own.
    pub suspect_ranks: Vec<u32>,
}

/// Whether a rank is getting on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RankState {
    /// It is working, or idle.
    Running,
    /// It has work that has not moved for too long.
    Stalled,
    /// Its process ended without closing the trace.
    Dead,
    /// It has stopped recording.
    Closed,
    /// Its trace is not closed, and its flight ring cannot be found.
    Unknown,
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
    /// The rank.
    pub rank: u32,
    /// Its host's name.
    pub host: Option<String>,
    /// Whether it is getting on.
    pub state: RankState,
    /// What holds it up.
    pub stuck_on: Option<StuckOn>,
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
    /// Its place among the data-parallel replicas and the pipeline stages.
    #[serde(skip)]
    group: [Option<u32>; 2],
}

impl Status {
    /// Looks at the trace files and flight rings in these folders. Of several runs it takes the one
    /// that is named, or else the latest. A rank is stalled once its work has not moved for `stall_after`.
    pub fn read(paths: &[PathBuf], run: Option<&str>, stall_after: Duration) -> Result<Self, ReadError> {
        let job = processes::find(paths, run)?;
        let ranks: Vec<_> =
            job.processes.iter().map(|process| RankStatus::new(process, stall_after)).collect();
        let is_missing = |rank: &u32| ranks.binary_search_by_key(rank, |status| status.rank).is_err();
        let missing_ranks: Vec<_> = (0..job.world_size).filter(is_missing).take(1024).collect();
        let (waiting_ranks, suspect_ranks) = suspects::find(&ranks, &missing_ranks);
        Ok(Self {
            run: job.run,
            other_runs: job.other_runs,
            ranks,
            missing_ranks,
            waiting_ranks,
            suspect_ranks,
        })
    }
}

impl RankStatus {
    fn new(process: &Process, stall_after: Duration) -> Self {
        /// The writer beats ten times a second.
        const SILENCE_NS: u64 = 2_000_000_000;
        // The ring was read first, so a process that exits in between is found closed.
        let (open, ring) = (&process.open, process.ring.as_ref());
        let tail = process.last_segment.as_deref().map(tail::read).unwrap_or_default();
        let gauge = |gauge| ring.map(|ring| ring.gauge(gauge));
        let is_closed = tail.close.is_some() || gauge(Gauge::Closed) == Some(1);
        let seen = ring.filter(|_| !is_closed).map(|ring| LastSeen::new(open.rank, ring));
        let (threads, streams) = seen.map(|seen| (seen.threads, seen.streams)).unwrap_or_default();
        let is_alive = ring.is_some_and(|ring| ring.is_alive) && !is_closed;
        let is_late = |seconds: f64| is_alive && seconds > stall_after.as_secs_f64();
        let stuck_on = match (streams.first(), threads.first()) {
            (Some(stream), _) if is_late(stream.quiet_seconds) => Some(StuckOn::Gpu),
            (None, Some(thread)) if is_late(thread.quiet_seconds) => Some(StuckOn::Host),
            // The host may be waiting for a GPU that is still working through its chunk.
            (Some(stream), Some(thread)) if is_late(thread.quiet_seconds) && stream.step != thread.step => {
                (stream.step > thread.step).then_some(StuckOn::Host)
            }
            _ => None,
        };
        let is_silent = ring.is_some_and(|ring| {
            whereabouts::now_ns(ring).saturating_sub(ring.gauge(Gauge::HeartbeatNs)) > SILENCE_NS
        });
        Self {
            rank: open.rank,
            host: open.host.clone(),
            state: match ring {
                _ if is_closed => RankState::Closed,
                None => RankState::Unknown,
                Some(_) if !is_alive => RankState::Dead,
                Some(_) if stuck_on.is_some() => RankState::Stalled,
                Some(_) => RankState::Running,
            },
            stuck_on,
            open: threads.first().map(|thread| thread.open.clone()).unwrap_or_default(),
            threads,
            streams,
            tokens_per_second: gauge(Gauge::TokensPerSecond).filter(|_| is_alive && !is_silent),
            tokens: gauge(Gauge::Tokens),
            queue_depth: gauge(Gauge::QueueDepth),
            queue_limit: gauge(Gauge::QueueLimit),
            written: tail.close.as_ref().map(|close| close.written).or(gauge(Gauge::Written)),
            lost: tail.close.as_ref().map(|close| close.lost).or(gauge(Gauge::Lost)),
            paused: is_alive && gauge(Gauge::Paused) == Some(1),
            writer_blocked: is_alive && (is_silent || gauge(Gauge::WriteFailing) == Some(1)),
            recent_phases: tail.phases,
            group: ["dp", "pp"].map(|group| open.groups.get(group).copied()),
        }
    }
}
