//! The files that ended processes have left, and that are certainly the recorder's own.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trace_runtime::__private::{
    is_any_segment_name, is_ended_marker, is_ring_name, is_segment_name, remove_ring,
};

use super::catalog::{self, Catalog, Process};
use super::life::{Ending, Life};
use super::ring::Ring;
use crate::error::ReadError;
use crate::source::{Disk, Source};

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
        let mut catalog = Catalog::without_inner_folders(&Disk, paths)?;
        let unreadable = catalog.take_forbidden()?;
        let processes = catalog.ranks_and_front_ends()?;
        let files = catalog.files;
        let limit_ns = ended_before.map_or(u128::MAX, |time| {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
        });
        let mut found = Self { undecided: unreadable, ..Self::default() };
        for (process, life) in processes.iter().zip(catalog::lives(&processes)) {
            match has_ended(process, &life) {
                Some(true) if u128::from(life.end_ns()) < limit_ns => {
                    found.files.extend(own_files(process, &files))
                }
                Some(true) => {}
                Some(false) => found.live_processes += 1,
                None => found.undecided.extend(own_files(process, &files)),
            }
        }
        found
            .files
            .extend(files.into_iter().filter(|file| is_ended_marker(file) || is_emptied_segment(file)));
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
    let holds_file = process.segments.iter().any(|(_, file)| Disk.is_held(file) == Some(true));
    if holds_ring || holds_file {
        return Some(false);
    }
    // Release one, which wrote no mode, did not lock its files.
    let is_released = process.is_held == Some(false) && process.open.pt_mode.is_some();
    (is_released || process.ring.is_some() || life.ending == Ending::Closed).then_some(true)
}

fn name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What `truncate` leaves of the trace of a process that has ended.
fn is_emptied_segment(file: &Path) -> bool {
    is_any_segment_name(&name(file))
        && file.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == 0)
        && Disk.is_held(file) == Some(false)
}

/// A file that has been renamed, compressed or linked to is somebody's copy.
fn own_files(process: &Process, given: &[PathBuf]) -> Vec<PathBuf> {
    let open = &process.open;
    let Some(pid) = open.pid else { return Vec::new() };
    let mut files: Vec<_> = (process.segments.iter())
        .filter(|(segment, file)| is_segment_name(&name(file), open.written_rank(), pid, *segment))
        .map(|(_, file)| file.clone())
        .collect();
    if let Some(ring) = &process.ring
        && is_ring_name(&name(&ring.path), open.rank, pid, open.unix_ns)
        && (given.contains(&ring.path) || files.iter().any(|file| is_original(file, ring)))
    {
        files.push(ring.path.clone());
    }
    files.retain(|file| !file.is_symlink());
    files
}

/// A copy of a trace names the ring too, which the original still needs.
fn is_original(segment: &Path, ring: &Ring) -> bool {
    let folder = ring.trace_folder.as_ref().and_then(|folder| folder.canonicalize().ok());
    segment.canonicalize().is_ok_and(|segment| segment.parent() == folder.as_deref())
}
