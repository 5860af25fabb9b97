//! Lists the runs in some folders.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::rank::{RankState, RankStatus, current_ranks};
use crate::error::ReadError;
use crate::runs::launch::{Launch, launches};
use crate::runs::life::Ending;
use crate::runs::{catalog, timestamp};

/// The default of `watch`.
const STALL_AFTER: Duration = Duration::from_secs(30);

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

impl Run {
    /// Newest first. It reads only the head and the tail of each file.
    pub fn list(paths: &[PathBuf]) -> Result<Vec<Self>, ReadError> {
        let mut processes = catalog::processes(&catalog::files(paths)?, paths)?;
        processes.retain(|process| !process.segments.is_empty());
        if processes.is_empty() {
            return Err(catalog::nothing_found(paths));
        }
        let lives = catalog::lives(&processes);
        let describe =
            |(at, launch)| Self::new(at + 1, launch, &current_ranks(launch, &processes, STALL_AFTER));
        Ok(launches(&lives).iter().enumerate().rev().map(describe).collect())
    }

    fn new(number: usize, launch: &Launch<'_>, ranks: &[(usize, RankStatus)]) -> Self {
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
            engine: None,
            model: None,
        }
    }
}
