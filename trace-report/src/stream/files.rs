//! Files as a service needs them: in folders that may be empty, and of unknown content.

use std::io::{self, BufRead, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use crate::error::{ReadError, unreadable};
use crate::model::names::Interner;
use crate::row::{Fault, parse};
use crate::source::{Blocks, Source, lines, trace_files};

/// The trace files at these paths, with each recording's segments in order. A path that has none yet is no error.
pub fn trace_files_now(source: &dyn Source, paths: &[PathBuf]) -> Vec<PathBuf> {
    trace_files_of_any(source, paths).unwrap_or_default()
}

/// It fails only if no path has any.
pub(super) fn trace_files_of_any(source: &dyn Source, paths: &[PathBuf]) -> Result<Vec<PathBuf>, ReadError> {
    let files_at = |path: &PathBuf| {
        source.info(path).map_err(unreadable(path))?;
        trace_files(source, std::slice::from_ref(path))
    };
    let (found, failed): (Vec<_>, Vec<_>) = paths.iter().map(files_at).partition(Result::is_ok);
    match failed.into_iter().next() {
        Some(failure) if found.is_empty() => failure,
        _ => Ok(found.into_iter().flatten().flatten().collect()),
    }
}

/// Whether a file is empty, or has a row among its first lines.
pub fn may_be_a_trace(source: &dyn Source, file: &Path) -> io::Result<bool> {
    let mut blocks = Blocks::open(source, file)?;
    let mut block = Vec::new();
    if !blocks.next_into(&mut block) {
        return Ok(blocks.error.is_none());
    }
    let names = Mutex::default();
    let mut interner = Interner::new(&names);
    let is_row = |line: &[u8]| match parse(line, &mut interner) {
        Ok(row) => row.is_some(),
        Err(Fault::NewerFormat(_)) => true,
        Err(_) => line.starts_with(br#"{"phase":"trace."#),
    };
    Ok(lines(&block).any(is_row))
}

/// Whether a file that was last changed then may hold rows from `since` on.
pub fn may_have_rows_since(modified: Option<SystemTime>, since: SystemTime) -> bool {
    /// File times come from a coarser clock, or from a file server's.
    const SLACK: Duration = Duration::from_secs(60);
    modified.is_none_or(|modified| modified + SLACK >= since)
}

/// Gives `visit` a file's lines in blocks, however it was saved. The outer error is that of `visit`.
pub fn for_each_block(
    source: &dyn Source,
    file: &Path,
    visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<io::Result<()>> {
    let mut blocks = match Blocks::open(source, file) {
        Ok(blocks) => blocks,
        Err(error) => return Ok(Err(error)),
    };
    let mut block = Vec::new();
    while blocks.next_into(&mut block) {
        visit(&block)?;
    }
    Ok(blocks.error.map_or(Ok(()), Err))
}

/// A file's text in UTF-8, however it was saved.
pub fn open_as_text(source: &dyn Source, file: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(Box::new(Text { blocks: Blocks::open(source, file)?, block: Cursor::default() }))
}

struct Text {
    blocks: Blocks,
    block: Cursor<Vec<u8>>,
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() {
            self.block.set_position(0);
            if !self.blocks.next_into(self.block.get_mut()) {
                return self.blocks.error.take().map_or(Ok(0), Err);
            }
        }
        self.block.read(buffer)
    }
}
