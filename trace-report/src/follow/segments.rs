//! Reads a recording's lines from segment to segment, while they are written and deleted.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Files;

const BLOCK_BYTES: u64 = 256 << 10;
/// A longer line is passed over.
const MAX_LINE_BYTES: usize = 2 << 20;

/// A place in a recording.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Position {
    pub(super) segment: u64,
    pub(super) offset: u64,
}

impl Position {
    /// Stands in until all of a new recording's segments are known.
    pub(super) const UNPLACED: Self = Self { segment: u64::MAX, offset: u64::MAX };
}

#[derive(Default)]
pub(super) struct Segments {
    /// Those that the folder had when it was last listed.
    pub(super) paths: BTreeMap<u64, PathBuf>,
    /// The first byte that has not been taken.
    pub(super) next: Position,
    /// That segment. It stays open, so that it can be read to its end even if it expires.
    file: Option<File>,
    /// Those that expired before they were opened.
    pub(super) missed: u64,
}

impl Segments {
    /// Replaces `block` with the whole lines at `next`, which the caller then moves. False if they are the last so far.
    pub(super) fn peek(&mut self, files: &dyn Files, block: &mut Vec<u8>) -> io::Result<bool> {
        block.clear();
        // The recorder makes an unused file again, with a longer head, once it learns what the engine is.
        if self.paths.contains_key(&self.next.segment) {
            self.file.take_if(|file| file.metadata().is_ok_and(|metadata| metadata.nlink() == 0));
        }
        loop {
            if self.file.is_none() && !self.open_next(files)? {
                return Ok(false);
            }
            let has_more = self.read_lines(block)?;
            // A later segment was listed before this one was read, so nothing more can come in this one.
            let has_later = self.paths.keys().next_back().is_some_and(|&last| last > self.next.segment);
            if has_more || !block.is_empty() || !has_later {
                return Ok(has_more || has_later);
            }
            self.leave_segment();
        }
    }

    pub(super) fn leave_segment(&mut self) {
        self.file = None;
        self.next = Position { segment: self.next.segment.saturating_add(1), offset: 0 };
    }

    pub(super) fn close(&mut self) {
        self.file = None;
    }

    fn open_next(&mut self, files: &dyn Files) -> io::Result<bool> {
        for (&segment, path) in self.paths.range(self.next.segment..) {
            match files.open_file(path) {
                Ok(file) => self.file = Some(file),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            }
            if segment > self.next.segment {
                self.missed = self.missed.saturating_add(segment - self.next.segment);
                self.next = Position { segment, offset: 0 };
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// False if the file has no more for now.
    fn read_lines(&mut self, block: &mut Vec<u8>) -> io::Result<bool> {
        let Some(file) = &mut self.file else { return Ok(false) };
        file.seek(SeekFrom::Start(self.next.offset))?;
        loop {
            block.reserve(BLOCK_BYTES as usize);
            let has_more = file.take(BLOCK_BYTES).read_to_end(block)? as u64 == BLOCK_BYTES;
            let whole = memchr::memrchr(b'\n', block).map_or(0, |newline| newline + 1);
            if whole > 0 || !has_more {
                block.truncate(whole);
                return Ok(has_more);
            }
            if block.len() > MAX_LINE_BYTES {
                self.next.offset += block.len() as u64;
                block.clear();
            }
        }
    }
}
