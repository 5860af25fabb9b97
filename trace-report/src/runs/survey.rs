//! Reads the heads, tails and rings of a node's processes on behalf of a reader on another machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use trace_runtime::__private::{FlightSnapshot, STARTING_PREFIX};

use super::catalog::{Catalog, Process};
use super::tail;
use crate::error::ReadError;
use crate::source::{Digest, Source, is_trace_file};

/// The files and rings of some paths.
pub struct Survey {
    /// Each trace file, and each file that shows a starting process.
    pub files: BTreeMap<PathBuf, Option<Digest>>,
    /// The rings of their processes, wherever those lie.
    pub rings: Vec<(PathBuf, FlightSnapshot)>,
}

/// Whether a reader has a use for a file of this name in a folder.
pub fn is_served_name(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    is_trace_file(file) || name.starts_with(STARTING_PREFIX.as_bytes())
}

impl Survey {
    /// What is wrong with a file is left for its reader to find.
    pub fn new(source: &dyn Source, paths: &[PathBuf], has_digests: bool) -> Result<Self, ReadError> {
        let mut catalog = Catalog::new(source, paths)?;
        let served = catalog.files.iter().filter(|file| is_served_name(file) || catalog.may_hold_rows(file));
        let mut files: BTreeMap<_, _> = served.map(|file| (file.clone(), None)).collect();
        catalog.take_forbidden()?;
        let mut processes = catalog.ranks_and_front_ends()?;
        if has_digests {
            processes.extend(catalog.starting_processes());
            for process in &processes {
                let is_current = !processes.iter().any(|other| has_replaced(other, process));
                files.extend(digests(source, process, is_current).map(|(file, digest)| (file, Some(digest))));
            }
        }
        let rings = processes.into_iter().filter_map(|process| process.ring);
        Ok(Self { files, rings: rings.map(|ring| (ring.path, ring.snapshot)).collect() })
    }
}

fn has_replaced(new: &Process, old: &Process) -> bool {
    let place = |process: &Process| (process.open.written_rank(), process.open.replica());
    old.is_held != Some(true)
        && place(new) == place(old)
        && new.open.run() == old.open.run()
        && new.open.unix_ns > old.open.unix_ns
}

/// `watch` shows the recent phases of current ranks only. For any other it fetches the tail itself.
fn digests(
    source: &dyn Source,
    process: &Process,
    is_current: bool,
) -> impl Iterator<Item = (PathBuf, Digest)> {
    process.head_rows.iter().map(move |(file, head)| {
        let tail = match process.last_segment() {
            Some(last) if last == file && is_current && !process.open.is_front_end => {
                let tail = tail::read(source, file, process.open.written_rank(), tail::FOR_PHASES);
                Some(tail.digest(tail::FOR_PHASES))
            }
            Some(last) if last == file => Some(process.tail.digest(tail::FOR_ENDING)),
            _ => None,
        };
        (file.clone(), Digest { head: head.clone(), tail })
    })
}
