//! Lists the runs in some folders.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::rank::{RankState, current_ranks};
use crate::error::ReadError;
use crate::model::time::{Window, timestamp};
use crate::runs::catalog::{self, Catalog, Process};
use crate::runs::choice;
use crate::runs::launch::{Launch, launches};
use crate::runs::life::Ending;
use crate::source::{Disk, Source};

/// The default of `watch`.
pub const STALL_AFTER: Duration = Duration::from_secs(30);

/// One launch of a server or a job.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// Its name.
    pub run: String,
    /// What `--run` takes to pick it. The oldest in these files is 1.
    pub number: usize,
    /// The host of its first process.
    pub host: Option<String>,
    /// When that process started to record.
    pub started: Option<Timestamp>,
    /// When its last process ended, if all are known to have.
    pub ended: Option<Timestamp>,
    /// The ranks that have a file.
    pub ranks: Vec<u32>,
    /// The state of the rank that most needs attention.
    pub state: RankState,
    /// The engine, if the trace names it.
    pub engine: Option<String>,
    /// The model, if the trace names it.
    pub model: Option<String>,
}

/// [`Run::list`], from any source, for the launches that ran in a window.
pub fn list_runs(source: &dyn Source, paths: &[PathBuf], window: Window) -> Result<Vec<Run>, ReadError> {
    let catalog = Catalog::new(source, paths)?;
    let mut processes = catalog.processes()?;
    processes.retain(|process| !process.segments.is_empty());
    if processes.is_empty() {
        return Err(catalog.nothing_found());
    }
    let lives = catalog::lives(&processes);
    let launches = launches(&lives);
    let describe = |index: usize| Run::new(index + 1, &launches[index], &processes);
    Ok(choice::in_window(&launches, window)?.into_iter().rev().map(describe).collect())
}

impl Run {
    /// Newest first. It reads only the head and the tail of each file.
    pub fn list(paths: &[PathBuf]) -> Result<Vec<Self>, ReadError> {
        list_runs(&Disk, paths, Window::default())
    }

    fn new(number: usize, launch: &Launch<'_>, processes: &[Process]) -> Self {
        let ranks = current_ranks(launch, processes, STALL_AFTER);
        let engine = launch.members.iter().find_map(|&(index, _)| processes[index].engine.as_ref());
        let first = launch.first();
        let has_ended = launch.lives().all(|life| !matches!(life.ending, Ending::Alive | Ending::Unknown));
        let length_ns = launch.end_ns().saturating_sub(first.start_ns);
        let states = ranks.iter().map(|(_, rank)| rank.state);
        Self {
            run: launch.name().into(),
            number,
            host: first.open.host.clone(),
            started: timestamp(first.open.unix_ns),
            ended: timestamp(first.open.unix_ns.saturating_add(length_ns)).filter(|_| has_ended),
            ranks: Vec::from_iter(BTreeSet::from_iter(ranks.iter().map(|(_, rank)| rank.rank))),
            state: states.max_by_key(|state| state.urgency()).unwrap_or(RankState::Unknown),
            engine: engine.and_then(|row| row.engine.clone()),
            model: engine.and_then(|row| row.model.clone()),
        }
    }
}
