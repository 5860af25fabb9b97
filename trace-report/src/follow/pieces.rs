//! Shows texts in memory, and parts of files, to the reader as whole files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trace_runtime::__private::FlightSnapshot;

use crate::error::ReadError;
use crate::model::Trace;
use crate::model::filter::Filter;
use crate::model::time::Window;
use crate::read::{Wanted, read_runs};
use crate::source::{PathInfo, PathKind, Source};

pub(super) struct Piece {
    pub(super) text: Arc<[u8]>,
    /// What follows the text.
    pub(super) rest: Option<(Arc<File>, Range<u64>)>,
    /// Whether its process lives.
    pub(super) is_held: bool,
}

impl Piece {
    pub(super) fn of_text(text: Vec<u8>, is_held: bool) -> Self {
        Self { text: text.into(), rest: None, is_held }
    }
}

/// Every launch in the pieces. A recording's are in order.
pub(super) fn read(pieces: Vec<Piece>, filter: Filter) -> Result<Vec<Trace>, ReadError> {
    let named = pieces.into_iter().enumerate().map(|(number, piece)| (format!("{number:09}").into(), piece));
    let pieces = Pieces(named.collect());
    let paths: Vec<_> = pieces.0.keys().cloned().collect();
    read_runs(
        Arc::new(pieces),
        &paths,
        Wanted { run: None, window: Window::default(), is_one: false },
        filter,
    )
}

struct Pieces(BTreeMap<PathBuf, Piece>);

impl Pieces {
    fn get(&self, file: &Path) -> io::Result<&Piece> {
        self.0.get(file).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl Source for Pieces {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        self.get(path).map(|_| PathInfo { kind: PathKind::File, modified: None })
    }

    fn list(&self, _: &Path) -> io::Result<Vec<PathBuf>> {
        Err(io::ErrorKind::NotADirectory.into())
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn Read + Send>> {
        let piece = self.get(file)?;
        let text = Cursor::new(piece.text.clone());
        Ok(match piece.rest.clone() {
            Some((file, range)) => Box::new(text.chain(FileRange { file, range })),
            None => Box::new(text),
        })
    }

    fn tail(&self, _: &Path, _: u64) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn ring(&self, _: &Path) -> io::Result<FlightSnapshot> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn is_held(&self, file: &Path) -> Option<bool> {
        Some(self.0.get(file)?.is_held)
    }
}

struct FileRange {
    file: Arc<File>,
    range: Range<u64>,
}

impl Read for FileRange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.range.end.saturating_sub(self.range.start).min(buffer.len() as u64);
        let length = self.file.read_at(&mut buffer[..wanted as usize], self.range.start)?;
        self.range.start += length as u64;
        Ok(length)
    }
}
