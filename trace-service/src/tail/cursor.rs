//! How far one file has been read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use trace_report::__private::{Disk, MAX_LINE_BYTES, for_each_block, may_have_rows_since};
use trace_runtime::__private::is_held;
use trace_runtime::__private::schema::phase;

use crate::folders::Folders;

const BLOCK_BYTES: usize = 256 << 10;

/// What to do with the lines that are there before the first poll.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    /// Give them all.
    Beginning,
    /// Pass over the files that have not changed since then.
    Since(SystemTime),
}

/// Where a file stands among its recording's segments.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Place {
    Earlier,
    #[default]
    Last,
    Deleted,
}

#[derive(Default)]
pub(super) struct Cursor {
    pub(super) path: PathBuf,
    pub(super) place: Place,
    inode: u64,
    /// The file's length at the last look.
    length: u64,
    /// Just after a line's end, unless lines were passed over.
    offset: u64,
    /// Lines were passed over, so the rows that say whose file it is have not been given.
    lacks_head: bool,
    /// Nothing more will be read from it.
    is_done: bool,
    /// Kept while it is being written, so that its last lines outlast its deletion.
    open: Option<File>,
}

/// Reading one file may fail, and the rest go on. A failure of the visitor ends the poll.
pub(super) enum Failure {
    Reading(io::Error),
    Visiting(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Reading(error)
    }
}

type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

impl Cursor {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    pub(super) fn give_up(&mut self) {
        self.is_done = true;
    }

    /// Gives `visit` the whole lines that have been added. `block` is only a buffer.
    pub(super) fn advance(
        &mut self,
        folders: &Folders,
        start: Start,
        block: &mut Vec<u8>,
        visit: Visit<'_>,
    ) -> Result<(), Failure> {
        let file = match self.open.take() {
            Some(file) => file,
            None if self.is_done || self.is_unchanged() => return Ok(()),
            None => File::open(folders.pin(&self.path)?.path())?,
        };
        // Asked first, since a writer may add its last lines and end at any moment.
        let is_being_written = self.place == Place::Last && is_held(&file).unwrap_or(false);
        let metadata = file.metadata()?;
        if metadata.ino() != self.inode || metadata.len() < self.offset {
            *self = Self { inode: metadata.ino(), place: self.place, ..Self::new(&self.path) };
        }
        self.length = metadata.len();
        let is_passed_over = match start {
            Start::Beginning => false,
            Start::Since(since) => !may_have_rows_since(metadata.modified().ok(), since),
        };
        if is_passed_over {
            self.offset = self.length;
            self.lacks_head = self.length > 0;
        } else if self.offset == 0 && self.length > 1 && !is_plain(&file)? {
            // Somebody's compressed or converted copy does not grow by lines.
            self.is_done = true;
            let pinned = folders.pin(&self.path)?;
            return Ok(for_each_block(&Disk, pinned.path(), visit).map_err(Failure::Visiting)??);
        } else if self.offset < self.length {
            self.read_lines(&file, block, visit)?;
        }
        self.open = is_being_written.then_some(file);
        Ok(())
    }

    fn is_unchanged(&self) -> bool {
        self.path.metadata().is_ok_and(|now| (now.ino(), now.len()) == (self.inode, self.length))
    }

    fn read_lines(&mut self, file: &File, block: &mut Vec<u8>, visit: Visit<'_>) -> Result<(), Failure> {
        if std::mem::take(&mut self.lacks_head) {
            let head = head_rows(file, self.offset)?;
            if !head.is_empty() {
                visit(&head).map_err(Failure::Visiting)?;
            }
            self.offset = start_of_line(file, self.offset)?;
        }
        let mut size = BLOCK_BYTES;
        while self.offset < self.length {
            block.resize(block.len().max(size), 0);
            let wanted = size.min((self.length - self.offset) as usize);
            let length = file.read_at(&mut block[..wanted], self.offset)?;
            match memchr::memrchr(b'\n', &block[..length]) {
                Some(newline) => {
                    visit(&block[..=newline]).map_err(Failure::Visiting)?;
                    self.offset += newline as u64 + 1;
                }
                // The rest of the line is yet to be written.
                None if length < size => break,
                None if size > MAX_LINE_BYTES => {
                    let limit = format!("a line may have {} MiB", MAX_LINE_BYTES >> 20);
                    return Err(io::Error::other(limit).into());
                }
                None => size *= 2,
            }
        }
        Ok(())
    }
}

fn is_plain(file: &File) -> io::Result<bool> {
    let mut first = [0; 2];
    file.read_at(&mut first, 0)?;
    Ok(matches!(first, [b'{', b'"' | b' ']))
}

/// The `trace.open` and `trace.engine` rows at the start of a file, of those that end before `end`.
fn head_rows(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let mut rows = Vec::new();
    let mut start = BufReader::new(file.take(end.min(BLOCK_BYTES as u64)));
    let mut line = Vec::new();
    while start.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        let mentions =
            |phase: &&str| memchr::memmem::find(&line, format!("\"{phase}\"").as_bytes()).is_some();
        if [phase::TRACE_OPEN, phase::TRACE_ENGINE].iter().any(mentions) {
            rows.extend_from_slice(&line);
        }
        line.clear();
    }
    Ok(rows)
}

/// A file's length may be read in the middle of a write.
fn start_of_line(file: &File, offset: u64) -> io::Result<u64> {
    let start = offset.saturating_sub(BLOCK_BYTES as u64);
    let mut before = vec![0; (offset - start) as usize];
    file.read_exact_at(&mut before, start)?;
    Ok(memchr::memrchr(b'\n', &before).map_or(start, |newline| start + newline as u64 + 1))
}
