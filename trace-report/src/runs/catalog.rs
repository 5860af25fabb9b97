//! Finds the processes that have written to some folders, from the heads and tails of their files and
//! from their flight rings.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use trace_runtime::__private::{RING_FOLDER, STARTING_PREFIX};

use super::head::{Head, head};
use super::life::{self, Evidence, Life};
use super::ring::{Ring, find_ring, read_ring};
use super::tail::{self, Tail};
use crate::error::{ReadError, unreadable};
use crate::model::control::{Engine, Identity, Open};
use crate::source::{Disk, Source, files_below, files_in, is_ring_file, is_trace_file};

pub(crate) struct Process {
    pub(crate) open: Open,
    pub(crate) engine: Option<Engine>,
    /// Its files with their segment numbers, in order. A rank whose disk is full may have only its ring.
    pub(crate) segments: Vec<(u64, PathBuf)>,
    /// For each of its files, the rows that `open` and `engine` come from.
    pub(super) head_rows: Vec<(PathBuf, String)>,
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
            engine: None,
            segments: Vec::new(),
            head_rows: Vec::new(),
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

/// The files at the paths that a user gave.
pub(crate) struct Catalog<'a> {
    pub(crate) source: &'a dyn Source,
    paths: &'a [PathBuf],
    /// Those that are named, and those in the folders that are.
    pub(crate) files: Vec<PathBuf>,
}

impl<'a> Catalog<'a> {
    /// A folder with no trace of its own stands for the folders in it.
    pub(crate) fn new(source: &'a dyn Source, paths: &'a [PathBuf]) -> Result<Self, ReadError> {
        Self::listed_by(files_below, source, paths)
    }

    /// For deleting, which must never reach further than the user said.
    pub(crate) fn without_inner_folders(
        source: &'a dyn Source,
        paths: &'a [PathBuf],
    ) -> Result<Self, ReadError> {
        Self::listed_by(files_in, source, paths)
    }

    fn listed_by(
        list: fn(&dyn Source, &Path) -> Result<Vec<PathBuf>, ReadError>,
        source: &'a dyn Source,
        paths: &'a [PathBuf],
    ) -> Result<Self, ReadError> {
        let mut files = Vec::new();
        for path in paths {
            source.info(path).map_err(unreadable(path))?;
            if source.is_folder(path) {
                files.extend(list(source, path)?);
                // It comes and goes with its rings.
                files.extend(files_in(source, &path.join(RING_FOLDER)).unwrap_or_default());
            } else {
                files.push(path.clone());
            }
        }
        files.sort();
        files.dedup();
        Ok(Self { source, paths, files })
    }

    /// Removes and returns the folders' trace files that this user may not read. One such file must not
    /// hide all the others.
    pub(crate) fn take_forbidden(&mut self) -> Result<Vec<PathBuf>, ReadError> {
        let is_forbidden = |file: &mut PathBuf| {
            is_trace_file(file)
                && !self.paths.contains(file)
                && self.source.digest(file).is_none()
                && self.source.open(file).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        let forbidden: Vec<_> = self.files.extract_if(.., is_forbidden).collect();
        if let Some(file) = forbidden.first()
            && !self.files.iter().any(|file| is_trace_file(file))
        {
            return Err(unreadable(file)(ErrorKind::PermissionDenied.into()));
        }
        Ok(forbidden)
    }

    /// A file that the user named is taken for a trace whatever its ending.
    pub(super) fn may_hold_rows(&self, file: &PathBuf) -> bool {
        is_trace_file(file) || (self.paths.contains(file) && self.source.is_file(file) && !is_ring_file(file))
    }

    /// Every rank that has a trace file or a ring here.
    pub(crate) fn processes(&self) -> Result<Vec<Process>, ReadError> {
        let mut processes = self.ranks_and_front_ends()?;
        processes.retain(|process| !process.open.is_front_end);
        Ok(processes)
    }

    pub(crate) fn ranks_and_front_ends(&self) -> Result<Vec<Process>, ReadError> {
        let mut found = BTreeMap::<(Identity, Option<&Path>), Process>::new();
        for file in self.files.iter().filter(|file| self.may_hold_rows(file)) {
            let Some(Head { open, engine, rows }) = head(self.source, file)? else { continue };
            // With no start time, two files cannot be known to be one recording.
            let only_file = (open.unix_ns == 0).then_some(&**file);
            let process =
                found.entry((open.identity(), only_file)).or_insert_with(|| Process::new(open.clone()));
            process.segments.push((open.segment, file.clone()));
            process.head_rows.push((file.clone(), rows));
            process.engine = process.engine.take().or(engine);
            if open.segment > process.open.segment {
                process.open = open;
            }
        }
        for process in found.values_mut() {
            process.segments.sort();
            // The tail is read last, so a process that exits meanwhile is found closed.
            process.ring = find_ring(self.source, &process.open, self.paths);
            if let Some((_, last)) = process.segments.last() {
                process.is_held = self.source.is_held(last);
                process.tail = tail::read(self.source, last, process.open.written_rank(), tail::FOR_ENDING);
            }
        }
        for file in self.files.iter().filter(|file| is_ring_file(file)) {
            let is_known =
                found.values().filter_map(|known| known.ring.as_ref()).any(|ring| ring.path == *file);
            if !is_known && let Some((open, ring)) = read_ring(self.source, file) {
                let process = found.entry((open.identity(), None)).or_insert_with(|| Process::new(open));
                process.ring.get_or_insert(ring);
            }
        }
        Ok(found.into_values().collect())
    }

    /// The live processes that have loaded the recorder, and have no trace file yet.
    pub(crate) fn starting_processes(&self) -> Vec<Process> {
        let mut processes = Vec::new();
        for file in &self.files {
            let name = file.file_name().unwrap_or_default();
            if name.as_encoded_bytes().starts_with(STARTING_PREFIX.as_bytes())
                && self.source.is_held(file) == Some(true)
                && let Ok(Some(Head { open, rows, .. })) = head(self.source, file)
            {
                let head_rows = vec![(file.clone(), rows)];
                processes.push(Process {
                    head_rows,
                    is_held: Some(true),
                    is_starting: true,
                    ..Process::new(open)
                });
            }
        }
        processes
    }

    /// Why there is no process.
    pub(crate) fn nothing_found(&self) -> ReadError {
        let is_front_end =
            |file| head(self.source, file).ok().flatten().is_some_and(|head| head.open.is_front_end);
        match self.files.iter().find(|file| is_trace_file(file) || self.paths.contains(file)) {
            Some(file) if is_front_end(file) => ReadError::NoRows(format!(
                " of a rank ({} has only requests, which `prefill-trace requests` reads)",
                file.display()
            )),
            Some(file) => {
                ReadError::NoRows(format!(" ({} does not start with a trace.open row)", file.display()))
            }
            None => ReadError::NoFiles(self.paths.first().cloned().unwrap_or_default()),
        }
    }
}

/// Those of the trace files that the descendants of a process wrote.
pub fn written_by_descendants(files: &[PathBuf], pid: u32) -> Vec<PathBuf> {
    let prefix = format!("{pid}:");
    let descends =
        |head: Head| head.open.pt_lineage.iter().skip(1).any(|ancestor| ancestor.starts_with(&prefix));
    files.iter().filter(|file| head(&Disk, file).ok().flatten().is_some_and(descends)).cloned().collect()
}
