//! Holds on to a file, so that the one that was checked is the one that is read.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

pub(crate) struct Pinned {
    _descriptor: OwnedFd,
    path: PathBuf,
}

impl Pinned {
    /// It does not open the file itself, which for a pipe or a device could wait or have effects.
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let descriptor = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let path = format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into();
        Ok(Self { _descriptor: descriptor, path })
    }

    /// It leads to this very file, whatever is renamed, relinked or deleted meanwhile.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Where the file is, with no link on the way.
    pub(super) fn real_path(&self) -> io::Result<PathBuf> {
        self.path.read_link()
    }
}
