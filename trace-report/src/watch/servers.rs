//! Which launches in a folder are its servers of today.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::read::ReadError;
use crate::runs::catalog::{self, Process};
use crate::runs::launch::Launch;
use crate::runs::life::Life;

/// Every process that `watch` should know of.
pub(super) fn processes(paths: &[PathBuf]) -> Result<Vec<Process>, ReadError> {
    let files = catalog::files(paths)?;
    let mut processes = catalog::processes(&files, paths)?;
    // /dev/shm may hold other jobs' rings too.
    let with_files = processes.iter().filter(|process| !process.segments.is_empty());
    let runs: BTreeSet<_> = with_files.map(|process| process.open.run().to_owned()).collect();
    processes.retain(|process| runs.is_empty() || runs.contains(process.open.run()));

    processes.extend(catalog::starting(&files));
    let lives = catalog::lives(&processes);
    let is_kept =
        |(process, life): (&Process, &Life)| !process.is_starting || stands_alone(life, &processes, &lives);
    let mut kept = processes.iter().zip(&lives).map(is_kept).collect::<Vec<_>>().into_iter();
    processes.retain(|_| kept.next() == Some(true));
    Ok(processes)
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

/// The launches that nothing has replaced. A launch replaces one that had ended before it started, and
/// takes its place in the list, so a server keeps its place over its restarts.
pub(super) fn current<'a, 'b>(oldest_first: impl Iterator<Item = &'a Launch<'b>>) -> Vec<&'a Launch<'b>> {
    let mut servers: Vec<&Launch<'_>> = Vec::new();
    for launch in oldest_first {
        let ended =
            servers.iter_mut().filter(|old| !old.is_alive() && old.end_ns() <= launch.first().start_ns);
        match ended.max_by_key(|old| (old.name() == launch.name(), old.end_ns())) {
            Some(replaced) => *replaced = launch,
            None => servers.push(launch),
        }
    }
    servers
}
