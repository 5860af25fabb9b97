//! One trace file that this process writes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::sys::file_locks;

pub(in crate::writer) struct Segment {
    path: PathBuf,
    /// Held open, so that no other file can come to have its inode, and locked, so that no other
    /// process takes it for an ended recording.
    file: File,
    pub(super) number: u64,
    pub(in crate::writer) bytes: u64,
    /// Where the late keys of its `trace.open` row lie.
    pub(super) late_keys: Range<usize>,
}

impl Segment {
    pub(super) fn create(path: PathBuf, number: u64, late_keys: Range<usize>) -> io::Result<Self> {
        let file = File::options().append(true).create_new(true).open(&path)?;
        // Where a file system has no locks, asking for one fails too, and nothing is deleted.
        let _ = file_locks::hold_while_open(&file);
        Ok(Self { path, file, number, bytes: 0, late_keys })
    }

    /// Writes all of `lines` or none.
    pub(super) fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all(lines) {
            // Shrinking a file needs no space, and takes back the part of a line that did fit.
            let _ = self.file.set_len(self.bytes);
            return Err(error);
        }
        self.bytes += lines.len() as u64;
        Ok(())
    }

    /// Replaces bytes that were written before. False if that was not possible.
    pub(in crate::writer) fn overwrite(&self, offset: u64, bytes: &[u8]) -> bool {
        // SAFETY: the descriptor is open, and this command takes an integer.
        let set_flags =
            |flags: libc::c_int| unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_SETFL, flags) };
        // With O_APPEND, Linux ignores the offset.
        let is_written =
            self.is_intact() && set_flags(0) == 0 && self.file.write_all_at(bytes, offset).is_ok();
        set_flags(libc::O_APPEND);
        is_written
    }

    /// An operator who frees a full disk may delete or empty the very file that is being written.
    pub(super) fn is_intact(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|file| file.nlink() > 0 && (!file.is_file() || file.len() == self.bytes))
    }

    /// Log rotation renames a file, and readers then no longer find it.
    pub(super) fn is_renamed(&self) -> bool {
        match (self.path.symlink_metadata(), self.file.metadata()) {
            (Ok(named), Ok(ours)) => ours.is_file() && !is_same_file(&named, &ours),
            (Err(error), _) => error.kind() == io::ErrorKind::NotFound,
            (Ok(_), Err(_)) => false,
        }
    }

    pub(super) fn is_emptied(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len() == 0)
    }

    pub(super) fn remove(self) {
        if let Ok(ours) = self.file.metadata() {
            remove_unless_replaced(&self.path, &ours);
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has the file open.
        file_locks::release(&self.file);
    }
}

/// Leaves alone any other file that has taken its name.
pub(super) fn remove_unless_replaced(path: &Path, known: &fs::Metadata) {
    if path.symlink_metadata().is_ok_and(|named| is_same_file(&named, known)) {
        let _ = fs::remove_file(path);
    }
}

fn is_same_file(one: &fs::Metadata, other: &fs::Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
