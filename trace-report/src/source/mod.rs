//! Where traces come from. Everything above this layer reads through a [`Source`], so a trace need not
//! be in a folder of this machine.

mod blocks;
mod decompress;
mod disk;
mod files;
mod parallel;
mod remote;

use std::io::{self, Read};
use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trace_runtime::__private::FlightSnapshot;

use crate::error::{ReadError, UnreachableHost};
pub(crate) use blocks::{Blocks, MAX_LINE_BYTES, WHOLE_FILE, lines};
pub use disk::Disk;
pub(crate) use files::{files_below, files_in, is_ring_file, is_trace_file, trace_files};
pub(crate) use parallel::{in_parallel, on_threads};
pub(crate) use remote::PhaseDigest;
pub use remote::{Digest, TailDigest};

/// Gives out trace files and flight rings by path.
pub trait Source: Send + Sync + RefUnwindSafe {
    /// What is at `path`.
    fn info(&self, path: &Path) -> io::Result<PathInfo>;

    /// The paths of a folder's entries.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;

    /// A file's bytes as they are stored, which may be compressed.
    fn open(&self, file: &Path) -> io::Result<Box<dyn Read + Send>>;

    /// About the last `bytes` of those.
    fn tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>>;

    /// The stored bytes in `range`, which is not empty. Those past the file's end are left out, even if that is all.
    ///
    /// A source that answers `Unsupported`, as the default does, has its files read whole.
    fn range(&self, _file: &Path, _range: Range<u64>) -> io::Result<FilePart> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A flight ring as it is now.
    fn ring(&self, file: &Path) -> io::Result<FlightSnapshot>;

    /// Whether a live process holds the file. `None` if the source cannot tell.
    fn is_held(&self, file: &Path) -> Option<bool>;

    /// The one path that stands for all the names of a file.
    fn canonical(&self, file: &Path) -> PathBuf {
        file.into()
    }

    /// What is at the two ends of a file, if the source knows that without reading it.
    fn digest(&self, _file: &Path) -> Option<Digest> {
        None
    }

    /// The hosts that have failed so far. Whatever was read lacks some or all of their files.
    fn unreachable_hosts(&self) -> Vec<UnreachableHost> {
        Vec::new()
    }
}

/// Fails if what has been read from a source lacks a host.
pub fn ensure_reached(source: &dyn Source) -> Result<(), ReadError> {
    match source.unreachable_hosts() {
        none if none.is_empty() => Ok(()),
        hosts => Err(ReadError::Unreachable(hosts)),
    }
}

/// Some of a file's bytes.
pub struct FilePart {
    /// The bytes, which may be many.
    pub bytes: Box<dyn Read + Send>,
    /// The length of the whole file.
    pub file_length: u64,
}

/// What a source knows of a path.
pub struct PathInfo {
    /// What is there.
    pub kind: PathKind,
    /// When it was last changed.
    pub modified: Option<SystemTime>,
}

/// What a path leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathKind {
    /// It can be listed.
    Folder,
    /// It can be read any number of times.
    File,
    /// It can be read only once, like a pipe.
    Stream,
}

impl dyn Source + '_ {
    pub(crate) fn is_folder(&self, path: &Path) -> bool {
        self.info(path).is_ok_and(|info| info.kind == PathKind::Folder)
    }

    pub(crate) fn is_file(&self, path: &Path) -> bool {
        self.info(path).is_ok_and(|info| info.kind == PathKind::File)
    }
}
