//! Finds the processes that have written to some folders, from the heads and tails of their files and
//! from their flight rings.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use trace_runtime::__private::{RING_FOLDER, STARTING_PREFIX, is_held};

use super::life::{self, Evidence, Life};
use super::ring::{Ring, find_ring, read_ring};
use crate::error::{ReadError, unreadable};
use crate::model::control::{Identity, Open};
use crate::row::parse;
use crate::row::{Body, Fault};
use crate::runs::tail::{self, Tail};
use crate::source::{self, Blocks};

pub(crate) struct Process {
    pub(crate) open: Open,
    /// Its files with their segment numbers, in order. A rank whose disk is full may have only its ring.
    pub(crate) segments: Vec<(u64, PathBuf)>,
    pub(crate) tail: Tail,
    pub(crate) ring: Option<Ring>,
    /// Whether a live process holds its last file. `None` if the file system cannot tell.
    pub(crate) is_held: Option<bool>,
    /// It has loaded the recorder, and is not yet known to be a rank.
    pub(crate) is_starting: bool,
}

impl Process {
    fn new(open: Open) -> Self {
        Self {
            open,
            segments: Vec::new(),
            tail: Tail::default(),
            ring: None,
            is_held: Some(false),
            is_starting: false,
        }
    }

    pub(crate) fn last_segment(&self) -> Option<&Path> {
        self.segments.last().map(|(_, file)| &**file)
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence {
            open: &self.open,
            close: self.tail.close.as_ref(),
            idle: self.tail.idle.as_ref(),
            last_row_ns: self.tail.last_row_ns,
            ring: self.ring.as_ref().map(|ring| &ring.snapshot),
            is_held: self.is_held == Some(true),
        }
    }
}

pub(crate) fn lives(processes: &[Process]) -> Vec<Life> {
    life::lives(processes.iter().map(Process::evidence))
}

/// The files that are named, and those in the folders that are.
pub(crate) fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, ReadError> {
    let mut files = Vec::new();
    for path in paths {
        if path.metadata().map_err(unreadable(path))?.is_dir() {
            files.extend(source::files_in(path)?);
            // It comes and goes with its rings.
            files.extend(source::files_in(&path.join(RING_FOLDER)).unwrap_or_default());
        } else {
            files.push(path.clone());
        }
    }
    files.sort();
    files.dedup();
    Ok(files)
}

/// The same, with the trace files of folders that this user may not read set apart. One such file must
/// not hide all the others.
pub(crate) fn readable_files(paths: &[PathBuf]) -> Result<(Vec<PathBuf>, Vec<PathBuf>), ReadError> {
    let is_forbidden = |file: &PathBuf| {
        source::is_trace_file(file)
            && !paths.contains(file)
            && File::open(file).is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
    };
    let (forbidden, readable): (Vec<_>, Vec<_>) = files(paths)?.into_iter().partition(is_forbidden);
    match forbidden.first() {
        Some(file) if !readable.iter().any(|file| source::is_trace_file(file)) => {
            Err(unreadable(file)(std::io::ErrorKind::PermissionDenied.into()))
        }
        _ => Ok((readable, forbidden)),
    }
}

/// Every process that has a trace file or a ring among `files`, which come from `paths`.
pub(crate) fn processes(files: &[PathBuf], paths: &[PathBuf]) -> Result<Vec<Process>, ReadError> {
    let mut found = BTreeMap::<(Identity, Option<&Path>), Process>::new();
    let is_ring = |file: &&PathBuf| file.extension().is_some_and(|extension| extension == "flight");
    let is_named = |file: &&PathBuf| paths.contains(file) && file.is_file() && !is_ring(file);
    for file in files.iter().filter(|file| source::is_trace_file(file) || is_named(file)) {
        let Some(open) = first_row(file)? else { continue };
        // With no start time, two files cannot be known to be one recording.
        let key = (open.identity(), (open.unix_ns == 0).then_some(&**file));
        let segment = open.segment;
        let process = found.entry(key).or_insert_with(|| Process::new(open.clone()));
        process.segments.push((segment, file.clone()));
        if segment > process.open.segment {
            process.open = open;
        }
    }
    for process in found.values_mut() {
        process.segments.sort();
        // The tail is read last, so a process that exits meanwhile is found closed.
        process.ring = find_ring(&process.open, paths);
        if let Some((_, last)) = process.segments.last() {
            process.is_held = is_file_held(last);
            process.tail = tail::read(last, process.open.rank, tail::FOR_ENDING);
        }
    }
    for file in files.iter().filter(is_ring) {
        if found.values().all(|known| known.ring.as_ref().is_none_or(|ring| ring.path != *file))
            && let Some((open, ring)) = read_ring(file)
        {
            found
                .entry((open.identity(), None))
                .or_insert_with(|| Process::new(open))
                .ring
                .get_or_insert(ring);
        }
    }
    Ok(found.into_values().collect())
}

/// Why `processes` found none.
pub(crate) fn nothing_found(paths: &[PathBuf]) -> ReadError {
    let is_candidate = |file: &PathBuf| source::is_trace_file(file) || paths.contains(file);
    match files(paths).unwrap_or_default().into_iter().find(is_candidate) {
        Some(file) => {
            ReadError::NoRows(format!(" ({} does not start with a trace.open row)", file.display()))
        }
        None => ReadError::NoFiles(paths.first().cloned().unwrap_or_default()),
    }
}

/// The live processes that have loaded the recorder, and have no trace file yet.
pub(crate) fn starting(files: &[PathBuf]) -> Vec<Process> {
    let is_marker = |file: &&PathBuf| {
        file.file_name().unwrap_or_default().as_encoded_bytes().starts_with(STARTING_PREFIX.as_bytes())
    };
    let live = files.iter().filter(is_marker).filter(|file| is_file_held(file) == Some(true));
    let opens = live.filter_map(|file| first_row(file).ok().flatten());
    opens.map(|open| Process { is_held: Some(true), is_starting: true, ..Process::new(open) }).collect()
}

/// Those of the trace files that the descendants of a process wrote.
pub fn written_by_descendants(files: &[PathBuf], pid: u32) -> Vec<PathBuf> {
    let prefix = format!("{pid}:");
    let descends = |open: Open| open.pt_lineage.iter().skip(1).any(|ancestor| ancestor.starts_with(&prefix));
    files.iter().filter(|file| first_row(file).ok().flatten().is_some_and(descends)).cloned().collect()
}

/// `None` if the file system cannot tell.
pub(crate) fn is_file_held(path: &Path) -> Option<bool> {
    // Opening a pipe would wait for a writer.
    if !path.is_file() {
        return Some(false);
    }
    File::open(path).and_then(|file| is_held(&file)).ok()
}

/// What the first row says of its process. `None` if it is no row, or if the file has just expired.
fn first_row(file: &Path) -> Result<Option<Open>, ReadError> {
    let mut block = Vec::new();
    match Blocks::open(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        blocks => blocks.map_err(unreadable(file))?.next_into(&mut block),
    };
    let names = Default::default();
    let mut names = crate::model::names::Interner::new(&names);
    match source::lines(&block)
        .find_map(|line| parse(line, &mut names).transpose())
        .map(|row| row.map(|row| row.body))
    {
        Some(Ok(Body::Open(open))) => Ok(Some(*open)),
        Some(Err(Fault::NewerFormat(found))) => Err(ReadError::NewerFormat { path: file.into(), found }),
        _ => Ok(None),
    }
}
