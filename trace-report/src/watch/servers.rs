//! Which launches in a folder are its servers of today.

use std::collections::BTreeSet;

use crate::error::ReadError;
use crate::runs::catalog::{self, Catalog, Process};
use crate::runs::launch::Launch;
use crate::runs::life::Life;

/// Every process that `watch` should know of.
pub(super) fn processes(catalog: &Catalog<'_>) -> Result<Vec<Process>, ReadError> {
    let mut processes = catalog.processes()?;
    // /dev/shm may hold other jobs' rings too.
    let with_files = processes.iter().filter(|process| !process.segments.is_empty());
    let runs: BTreeSet<_> = with_files.map(|process| process.open.run().to_owned()).collect();
    processes.retain(|process| runs.is_empty() || runs.contains(process.open.run()));

    processes.extend(catalog.starting_processes());
    let lives = catalog::lives(&processes);
    let is_kept =
        |(process, life): (&Process, &Life)| !process.is_starting || stands_alone(life, &processes, &lives);
    let kept: Vec<_> = processes.iter().zip(&lives).map(is_kept).collect();
    Ok(processes.into_iter().zip(kept).filter_map(|(process, is_kept)| is_kept.then_some(process)).collect())
}

/// Whether a starting process is not the front end, a helper or the earlier self of one that is shown.
fn stands_alone(starting: &Life, processes: &[Process], lives: &[Life]) -> bool {
    let is_same_process = |other: &Life| {
        (other.open.process_space(), other.open.pt_lineage.first())
            == (starting.open.process_space(), starting.open.pt_lineage.first())
    };
    !processes.iter().zip(lives).any(|(process, other)| {
        starting.descends_from(other)
            || (!process.is_starting && (other.descends_from(starting) || is_same_process(other)))
    })
}

/// Whether one launch took over from another in a rolling deploy: it started late in the other's life,
/// and was running when that one ended. Servers that were started side by side do not fit that.
fn took_over(new: &Launch<'_>, old: &Launch<'_>) -> bool {
    const MINUTE_NS: u64 = 60_000_000_000;
    const MIN_SOLO_NS: u64 = 5 * MINUTE_NS;
    const MAX_OVERLAP_NS: u64 = 30 * MINUTE_NS;
    let start_ns = new.first().start_ns;
    let ran_alone_before = start_ns.saturating_sub(old.first().start_ns) >= MIN_SOLO_NS;
    let handover = start_ns..=new.end_ns().min(start_ns.saturating_add(MAX_OVERLAP_NS));
    new.name() == old.name() && ran_alone_before && !old.is_alive() && handover.contains(&old.end_ns())
}

pub(super) struct Server<'a, 'b> {
    pub(super) launch: &'a Launch<'b>,
    /// A later launch took over from it, so however it ended, nothing is amiss now.
    pub(super) is_retired: bool,
}

/// The launches that nothing has replaced. A launch replaces one that had ended before it started, and
/// takes its place in the list, so a server keeps its place over its restarts.
pub(super) fn current<'a, 'b>(oldest_first: impl Iterator<Item = &'a Launch<'b>>) -> Vec<Server<'a, 'b>> {
    let mut servers: Vec<Server<'_, '_>> = Vec::new();
    for launch in oldest_first {
        let predecessor = servers.iter_mut().find(|old| !old.is_retired && took_over(launch, old.launch));
        let is_successor = predecessor.is_some();
        if let Some(predecessor) = predecessor {
            predecessor.is_retired = true;
        }
        // The successor of one server is not also the restart of another.
        let replaceable = servers.iter_mut().filter(|old| {
            let had_ended = !old.launch.is_alive() && old.launch.end_ns() <= launch.first().start_ns;
            had_ended && (old.is_retired || !is_successor)
        });
        let server = Server { launch, is_retired: false };
        match replaceable
            .max_by_key(|old| (old.launch.name() == launch.name(), !old.is_retired, old.launch.end_ns()))
        {
            Some(replaced) => *replaced = server,
            None => servers.push(server),
        }
    }
    servers
}
