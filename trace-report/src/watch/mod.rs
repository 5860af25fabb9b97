//! How each rank of a live job is doing, from its flight ring and the end of its file.

pub(crate) mod launches;
mod rank;
mod runs;
mod servers;
mod suspects;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::error::{ReadError, UnreachableHost};
use crate::model::time::{Window, timestamp};
use crate::runs::catalog::{self, Catalog, Process};
use crate::runs::launch::{Launch, launches};
use crate::runs::{choice, tail};
use crate::source::{Disk, Source};
pub use rank::{RankState, RankStatus, StuckOn};
pub use runs::{Run, STALL_AFTER, list_runs};
use servers::Server;
use suspects::Blame;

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
    /// The services that did not answer. Their ranks are among the missing ones, and are no suspects.
    pub unreachable_hosts: Vec<UnreachableHost>,
    /// The other servers that share these folders.
    pub other_servers: Vec<Status>,
}

/// [`Status::read`], from any source, for the launches that ran in a window.
pub fn read_status(
    source: &dyn Source,
    paths: &[PathBuf],
    run: Option<&str>,
    window: Window,
    stall_after: Duration,
) -> Result<Status, ReadError> {
    let mut catalog = Catalog::new(source, paths)?;
    let forbidden = catalog.take_forbidden()?;
    let processes = servers::processes(&catalog)?;
    let lives = catalog::lives(&processes);
    let launches = launches(&lives);
    let names: BTreeSet<_> = launches.iter().map(Launch::name).collect();
    let candidates = choice::in_window(&launches, window)?;
    let in_window = candidates.iter().map(|&index| &launches[index]);
    let shown = match run {
        Some(run) if in_window.clone().all(|launch| launch.name() != run) && !names.is_empty() => {
            servers::current(
                [&launches[choice::choose_among(&launches, &candidates, Some(run))?]].into_iter(),
            )
        }
        _ => servers::current(in_window.filter(|launch| run.is_none_or(|name| launch.name() == name))),
    };
    let shown_launches = shown.iter().map(|server| server.launch);
    let Some(latest) = shown_launches.max_by_key(|launch| (launch.is_alive(), launch.first().start_ns))
    else {
        return Err(catalog.nothing_found());
    };
    let mut statuses = Vec::new();
    for (server, number) in shown.iter().zip(1..) {
        let ranks = ranks_with_recent_phases(source, server.launch, &processes, stall_after);
        statuses.push(Status::new(server, number, ranks, source.unreachable_hosts()));
    }
    let precedence = |&index: &usize| {
        let launch = shown[index].launch;
        (launch.name() == latest.name(), statuses[index].needs_attention(), std::ptr::eq(launch, latest))
    };
    let first = (0..statuses.len()).max_by_key(precedence).unwrap_or(0);
    let status = statuses.remove(first);
    let other_runs = names.into_iter().filter(|name| *name != status.run).map(String::from).collect();
    let unreadable_files = forbidden.iter().map(|file| file.to_string_lossy().into_owned()).collect();
    Ok(Status { other_runs, unreadable_files, other_servers: statuses, ..status })
}

fn ranks_with_recent_phases(
    source: &dyn Source,
    launch: &Launch<'_>,
    processes: &[Process],
    stall_after: Duration,
) -> Vec<RankStatus> {
    let mut ranks = Vec::new();
    for (index, mut status) in rank::current_ranks(launch, processes, stall_after) {
        let process = &processes[index];
        if let Some(file) = process.last_segment() {
            let tail = tail::read(source, file, process.open.written_rank(), tail::FOR_PHASES);
            status.recent_phases = tail.phases;
            status.meets_other_replicas = tail.meets_other_replicas;
        }
        ranks.push(status);
    }
    ranks
}

impl Status {
    /// Looks at the trace files and flight rings in these folders. Of several servers it takes the
    /// latest, or one of the same name that needs attention, and puts the rest in `other_servers`. `run`
    /// keeps only those of one name, or with a number or `latest` only that launch. A rank is stalled once its work
    /// has not moved for `stall_after`.
    pub fn read(paths: &[PathBuf], run: Option<&str>, stall_after: Duration) -> Result<Self, ReadError> {
        read_status(&Disk, paths, run, Window::default(), stall_after)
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

    fn new(
        server: &Server<'_, '_>,
        number: usize,
        ranks: Vec<RankStatus>,
        unreachable_hosts: Vec<UnreachableHost>,
    ) -> Self {
        let launch = server.launch;
        let is_missing = |rank: &u32| ranks.binary_search_by_key(rank, |status| status.rank).is_err();
        let stated = launch.stated_ranks().into_iter().flatten();
        let missing_ranks: Vec<_> = stated.filter(is_missing).take(MAX_MISSING_RANKS).collect();
        let is_view_partial =
            !unreachable_hosts.is_empty() && (!missing_ranks.is_empty() || launch.stated_ranks().is_empty());
        let Blame { waiting_ranks, suspect_ranks } = if server.is_retired {
            Blame::default()
        } else {
            suspects::find(&ranks, &missing_ranks, is_view_partial)
        };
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
            unreachable_hosts,
            other_servers: Vec::new(),
        }
    }
}
