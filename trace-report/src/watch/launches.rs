//! The state of every launch, whether or not another has replaced it.

use std::path::PathBuf;
use std::time::Duration;

use super::servers::Server;
use super::{RankState, RankStatus, Status, rank, ranks_with_recent_phases};
use crate::error::ReadError;
use crate::model::control::Identity;
use crate::runs::catalog::{self, Catalog};
use crate::runs::launch::launches;
use crate::source::Source;

pub(crate) struct LaunchStatus {
    pub(crate) status: Status,
    /// Those of the status's ranks.
    recordings: Vec<Identity>,
}

impl LaunchStatus {
    pub(crate) fn ranks(&self) -> impl Iterator<Item = (&Identity, &RankStatus)> {
        self.recordings.iter().zip(&self.status.ranks)
    }

    pub(crate) fn has_only_waiting_stalls(&self) -> bool {
        let mut stalled = self.status.ranks.iter().filter(|rank| rank.state == RankState::Stalled);
        stalled.all(|rank| self.status.waiting_ranks.contains(&rank.rank))
    }
}

/// The ends of a launch's files can change who is to blame, and are read only if `is_of_interest`.
pub(crate) fn launch_statuses(
    source: &dyn Source,
    paths: &[PathBuf],
    stall_after: Duration,
    is_of_interest: impl Fn(&LaunchStatus) -> bool,
) -> Result<Vec<LaunchStatus>, ReadError> {
    let mut catalog = Catalog::new(source, paths)?;
    catalog.take_forbidden()?;
    let processes = catalog.processes()?;
    let lives = catalog::lives(&processes);
    let mut statuses = Vec::new();
    for launch in &launches(&lives) {
        let server = Server { launch, is_retired: false };
        let status = |ranks| Status::new(&server, 1, ranks, Vec::new());
        let (indices, ranks): (Vec<_>, Vec<_>) =
            rank::current_ranks(launch, &processes, stall_after).into_iter().unzip();
        let recordings = indices.into_iter().map(|index| processes[index].open.identity()).collect();
        let mut found = LaunchStatus { status: status(ranks), recordings };
        if is_of_interest(&found) {
            found.status = status(ranks_with_recent_phases(source, launch, &processes, stall_after));
        }
        statuses.push(found);
    }
    Ok(statuses)
}
