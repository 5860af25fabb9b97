//! The files that ended processes have left, and that are certainly the recorder's own.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trace_runtime::__private::{is_ended_marker, is_ring_name, is_segment_name, remove_ring};

use super::catalog::{self, Process};
use super::life::{Ending, Life};
use crate::read::ReadError;

/// What can be deleted from some folders.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Leftovers {
    /// The traces and rings of processes that have ended.
    pub files: Vec<PathBuf>,
    /// How many processes still run.
    pub live_processes: usize,
    /// The traces of processes that may or may not have ended.
    pub undecided: Vec<PathBuf>,
}

impl Leftovers {
    /// With `ended_before`, the files of processes that ended after that are left out.
    pub fn find(paths: &[PathBuf], ended_before: Option<SystemTime>) -> Result<Self, ReadError> {
        let files = catalog::files(paths)?;
        let processes = catalog::processes(&files, paths)?;
        let limit_ns = ended_before.map_or(u128::MAX, |time| {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
        });
        let mut found = Self::default();
        for (process, life) in processes.iter().zip(catalog::lives(&processes)) {
            match has_ended(process, &life) {
                Some(true) if u128::from(life.end_ns()) < limit_ns => found.files.extend(own_files(process)),
                Some(true) => {}
                Some(false) => found.live_processes += 1,
                None => found.undecided.extend(own_files(process)),
            }
        }
        found.files.extend(files.into_iter().filter(|file| is_ended_marker(file)));
        Ok(found)
    }

    /// Deletes one of `files`.
    pub fn remove(file: &Path) -> io::Result<()> {
        // For any other file, this only deletes it.
        remove_ring(file)
    }
}

/// `None` if nothing proves it either way.
fn has_ended(process: &Process, life: &Life) -> Option<bool> {
    let holds_ring = process.ring.as_ref().is_some_and(|ring| ring.snapshot.is_alive);
    let holds_file = process.segments.iter().any(|(_, file)| catalog::is_file_held(file) == Some(true));
    if holds_ring || holds_file {
        return Some(false);
    }
    // Release one, which wrote no mode, did not lock its files.
    let has_let_go = process.is_held == Some(false) && process.open.pt_mode.is_some();
    (has_let_go || process.ring.is_some() || life.ending == Ending::Closed).then_some(true)
}

/// A file that has been renamed, compressed or linked to is somebody's copy.
fn own_files(process: &Process) -> Vec<PathBuf> {
    let open = &process.open;
    let Some(pid) = open.pid else { return Vec::new() };
    let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let segments = process
        .segments
        .iter()
        .filter(|(segment, file)| is_segment_name(&name(file), open.rank, pid, *segment));
    let ring = process
        .ring
        .iter()
        .map(|ring| &ring.path)
        .filter(|file| is_ring_name(&name(file), open.rank, pid, open.unix_ns));
    segments.map(|(_, file)| file).chain(ring).filter(|file| !file.is_symlink()).cloned().collect()
}
