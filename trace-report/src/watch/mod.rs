//! How each rank of a live job is doing, from its flight ring and the end of its file.

mod rank;
mod runs;
mod servers;
mod suspects;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::error::ReadError;
use crate::runs::catalog::{self, Process};
use crate::runs::launch::{Launch, launches};
use crate::runs::tail;
use crate::runs::{choice, timestamp};
pub use rank::{RankState, RankStatus, StuckOn};
pub use runs::Run;
use servers::Server;

const MAX_MISSING_RANKS: usize = 1024;

/// A job at one moment.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The run's name.
    pub run: String,
    /// Its place among the servers that share these folders, from 1. A restart keeps it.
    pub server: usize,
    /// When it was launched.
    pub started: Option<Timestamp>,
    /// The names of other runs in the same place.
    pub other_runs: Vec<String>,
    /// The latest process of each rank.
    pub ranks: Vec<RankStatus>,
    /// Ranks of the job that have recorded nothing.
    pub missing_ranks: Vec<u32>,
    /// Ranks that are stalled inside a collective, or beside a rank that is dead or frozen.
    pub waiting_ranks: Vec<u32>,
    /// The ranks that those wait for, and any that died or stalled on their own.
    pub suspect_ranks: Vec<u32>,
    /// Whether a later launch took over from it in a rolling deploy. It then has no suspects.
    pub retired: bool,
    /// Trace files that this user may not read. Their processes are not shown.
    pub unreadable_files: Vec<String>,
    /// The other servers that share these folders.
    pub other_servers: Vec<Status>,
}

impl Status {
    /// Looks at the trace files and flight rings in these folders. Of several servers it takes the
    /// latest, or one of the same name that needs attention, and puts the rest in `other_servers`. `run`
    /// keeps only those of one name, or with a number or `latest` only that launch. A rank is stalled once its work
    /// has not moved for `stall_after`.
    pub fn read(paths: &[PathBuf], run: Option<&str>, stall_after: Duration) -> Result<Self, ReadError> {
        let (files, unreadable) = catalog::readable_files(paths)?;
        let processes = servers::processes(&files, paths)?;
        let lives = catalog::lives(&processes);
        let launches = launches(&lives);
        let names: BTreeSet<_> = launches.iter().map(Launch::name).collect();
        let shown = match run {
            Some(run) if !names.contains(run) && !names.is_empty() => {
                servers::current([choice::choose(&launches, Some(run))?].into_iter())
            }
            _ => servers::current(
                launches.iter().filter(|launch| run.is_none_or(|name| launch.name() == name)),
            ),
        };
        let launches_shown = shown.iter().map(|server| server.launch);
        let Some(latest) = launches_shown.max_by_key(|launch| (launch.is_alive(), launch.first().start_ns))
        else {
            return Err(catalog::nothing_found(paths));
        };
        let mut servers: Vec<_> = (shown.iter().zip(1..))
            .map(|(server, number)| Self::new(server, number, &processes, stall_after))
            .collect();
        let precedence = |&at: &usize| {
            let launch = shown[at].launch;
            (launch.name() == latest.name(), servers[at].needs_attention(), std::ptr::eq(launch, latest))
        };
        let first = (0..servers.len()).max_by_key(precedence).unwrap_or(0);
        let status = servers.remove(first);
        let other_runs = names.into_iter().filter(|name| *name != status.run).map(String::from).collect();
        let unreadable_files = unreadable.iter().map(|file| file.to_string_lossy().into_owned()).collect();
        Ok(Self { other_runs, unreadable_files, other_servers: servers, ..status })
    }

    /// This server and the others, in the order of their places.
    pub fn servers(&self) -> Vec<&Self> {
        let mut servers: Vec<_> = self.other_servers.iter().chain([self]).collect();
        servers.sort_by_key(|status| status.server);
        servers
    }

    fn needs_attention(&self) -> bool {
        !self.suspect_ranks.is_empty() || self.ranks.iter().any(|rank| rank.state == RankState::Stalled)
    }

    fn new(server: &Server<'_, '_>, number: usize, processes: &[Process], stall_after: Duration) -> Self {
        let launch = server.launch;
        let with_recent_phases = |(place, mut status): (usize, RankStatus)| {
            let process = &processes[place];
            if let Some(file) = process.last_segment() {
                status.recent_phases = tail::read(file, process.open.rank, tail::FOR_PHASES).phases;
            }
            status
        };
        let ranks: Vec<_> =
            rank::current_ranks(launch, processes, stall_after).into_iter().map(with_recent_phases).collect();
        let is_missing = |rank: &u32| ranks.binary_search_by_key(rank, |status| status.rank).is_err();
        let stated = launch.stated_ranks().into_iter().flatten();
        let missing_ranks: Vec<_> = stated.filter(is_missing).take(MAX_MISSING_RANKS).collect();
        let (waiting_ranks, suspect_ranks) =
            if server.is_retired { Default::default() } else { suspects::find(&ranks, &missing_ranks) };
        Self {
            run: launch.name().into(),
            server: number,
            started: timestamp(launch.first().open.unix_ns),
            other_runs: Vec::new(),
            ranks,
            missing_ranks,
            waiting_ranks,
            suspect_ranks,
            retired: server.is_retired,
            unreadable_files: Vec::new(),
            other_servers: Vec::new(),
        }
    }
}
