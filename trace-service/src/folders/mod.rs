//! The files that may be served: the traces in the folders that the operator named, and nothing else.

mod followed;
mod names;
mod pinned;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use trace_report::__private::{Disk, FilePart, PathInfo, PathKind, Source, may_be_a_trace};
use trace_runtime::__private::FlightSnapshot;

pub(crate) use pinned::Pinned;

/// The disk as a source that is confined to some paths.
#[derive(Clone)]
pub(crate) struct Folders {
    roots: Arc<[PathBuf]>,
    /// Reads fail once this is dead.
    wanted: Option<Weak<()>>,
}

impl Folders {
    pub(crate) fn new(roots: &[PathBuf]) -> Self {
        Self { roots: roots.into(), wanted: None }
    }

    /// A copy whose reads fail once the second value is dropped.
    pub(crate) fn cancellable(&self) -> (Self, Arc<()>) {
        let wanted = Arc::new(());
        (Self { roots: self.roots.clone(), wanted: Some(Arc::downgrade(&wanted)) }, wanted)
    }

    /// What to give a reader. A folder may be empty or absent until its engine starts, and is then left out,
    /// unless all are.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let has_entries =
            |root: &&PathBuf| root.is_file() || Disk.list(root).is_ok_and(|all| !all.is_empty());
        let in_use: Vec<_> = self.roots.iter().filter(has_entries).cloned().collect();
        if in_use.is_empty() { self.roots.to_vec() } else { in_use }
    }

    /// The names in the folders and in theirs, unchecked. It is a cheap way to see that no file has come or gone.
    pub(crate) fn entries(&self) -> Vec<PathBuf> {
        let inside = |folder: &PathBuf| Disk.list(folder).unwrap_or_default();
        let mut entries: Vec<_> = self.roots.iter().flat_map(inside).collect();
        let may_be_folder = |entry: &&PathBuf| entry.extension().is_none_or(|ending| ending != "jsonl");
        let inner: Vec<_> = entries.iter().filter(may_be_folder).flat_map(inside).collect();
        entries.extend(inner);
        entries.extend(self.roots.iter().filter(|root| root.is_file()).cloned());
        entries
    }

    /// Opens a file if it is a trace, and lies in the folders once its links are followed.
    pub(crate) fn pin(&self, file: &Path) -> io::Result<Pinned> {
        let pinned = self.pin_inside(file)?;
        if !pinned.path().is_file() || !is_a_trace(pinned.path())? {
            return Err(withheld("it does not start with trace rows"));
        }
        Ok(pinned)
    }

    fn pin_inside(&self, path: &Path) -> io::Result<Pinned> {
        let pinned = Pinned::new(path)?;
        let real_path = pinned.real_path()?;
        let contains = |root: &PathBuf| root.canonicalize().is_ok_and(|root| real_path.starts_with(root));
        if !self.roots.iter().any(contains) {
            return Err(withheld("it is a link that leads out of the folders"));
        }
        Ok(pinned)
    }

    fn while_wanted(&self, bytes: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        match self.wanted.clone() {
            Some(wanted) => Box::new(WhileWanted { bytes, wanted }),
            None => bytes,
        }
    }
}

fn is_a_trace(file: &Path) -> io::Result<bool> {
    // This is asked at every read, so the recorder's own files take a short cut.
    const RECORDED: &[u8] = br#"{"phase":"trace.open""#;
    let mut start = [0; RECORDED.len()];
    let length = File::open(file)?.read(&mut start)?;
    Ok(start[..length] == *RECORDED || may_be_a_trace(&Disk, file)?)
}

const WITHHELD: ErrorKind = ErrorKind::InvalidData;

fn withheld(reason: &str) -> io::Error {
    io::Error::new(WITHHELD, format!("the service does not serve it, since {reason}"))
}

pub(crate) fn is_withheld(error: &io::Error) -> bool {
    error.kind() == WITHHELD
}

impl Source for Folders {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        match self.pin_inside(path) {
            // As a file it is named among a trace's problems, so that no answer is silently short.
            Err(error) if is_withheld(&error) => Ok(PathInfo { kind: PathKind::File, modified: None }),
            pinned => Disk.info(pinned?.path()),
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let pinned = self.pin_inside(folder)?;
        pinned.path().read_dir()?.map(|entry| Ok(folder.join(entry?.file_name()))).collect()
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn Read + Send>> {
        match self.pin(file) {
            Err(error) if is_withheld(&error) => Ok(Box::new(Refusal(error.to_string()))),
            pinned => Ok(self.while_wanted(Disk.open(pinned?.path())?)),
        }
    }

    fn tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        Disk.tail(self.pin(file)?.path(), bytes)
    }

    fn range(&self, file: &Path, range: Range<u64>) -> io::Result<FilePart> {
        let part = match self.pin(file) {
            Err(error) if is_withheld(&error) => return Err(ErrorKind::Unsupported.into()),
            pinned => Disk.range(pinned?.path(), range)?,
        };
        Ok(FilePart { bytes: self.while_wanted(part.bytes), ..part })
    }

    /// A trace names its ring, which may be anywhere. The reader takes it only if it is that process's own.
    fn ring(&self, file: &Path) -> io::Result<FlightSnapshot> {
        if self.roots.iter().any(|root| file.starts_with(root)) {
            Disk.ring(self.pin_inside(file)?.path())
        } else {
            Disk.ring(file)
        }
    }

    fn is_held(&self, file: &Path) -> Option<bool> {
        self.pin_inside(file).map_or(Some(false), |pinned| Disk.is_held(pinned.path()))
    }

    fn canonical(&self, file: &Path) -> PathBuf {
        Disk.canonical(file)
    }
}

/// Stands for a file that is withheld. One such file must not hide all the others, so it opens, and fails when read.
pub(crate) struct Refusal(pub(crate) String);

impl Read for Refusal {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(WITHHELD, self.0.clone()))
    }
}

struct WhileWanted {
    bytes: Box<dyn Read + Send>,
    wanted: Weak<()>,
}

impl Read for WhileWanted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.wanted.strong_count() == 0 {
            return Err(io::Error::other("nobody waits for the answer any more"));
        }
        self.bytes.read(buffer)
    }
}
