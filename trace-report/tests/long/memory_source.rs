//! Files in memory, which count what is read of them.

use std::collections::BTreeMap;
use std::io::{self, Cursor, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use trace_report::__private::{FilePart, PathInfo, PathKind, Source};
use trace_runtime::__private::FlightSnapshot;

const FOLDER: &str = "traces";

pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Memory {
    files: BTreeMap<PathBuf, Arc<[u8]>>,
    can_seek: bool,
    bytes_read: Arc<AtomicU64>,
    reads: AtomicU64,
}

struct Counted {
    bytes: io::Take<Cursor<Arc<[u8]>>>,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        self.count.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}

pub fn folder() -> [PathBuf; 1] {
    [FOLDER.into()]
}

impl Memory {
    pub fn new(files: &Files, can_seek: bool) -> Arc<Self> {
        let files = files.iter().map(|(name, bytes)| (Path::new(FOLDER).join(name), bytes[..].into()));
        Arc::new(Self { files: files.collect(), can_seek, bytes_read: Arc::default(), reads: 0.into() })
    }

    /// The share of all bytes that was read since the last call, and in how many reads.
    pub fn take_counts(&self) -> (f64, u64) {
        let all: usize = self.files.values().map(|bytes| bytes.len()).sum();
        (self.bytes_read.swap(0, Relaxed) as f64 / all as f64, self.reads.swap(0, Relaxed))
    }

    fn part(&self, file: &Path, range: Range<u64>) -> io::Result<FilePart> {
        self.reads.fetch_add(1, Relaxed);
        let all = self.files.get(file).ok_or(ErrorKind::NotFound)?;
        let mut cursor = Cursor::new(all.clone());
        cursor.set_position(range.start);
        let bytes = Counted { bytes: cursor.take(range.end - range.start), count: self.bytes_read.clone() };
        Ok(FilePart { bytes: Box::new(bytes), file_length: all.len() as u64 })
    }
}

impl Source for Memory {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        let kind = if path == FOLDER { PathKind::Folder } else { PathKind::File };
        Ok(PathInfo { kind, modified: None })
    }

    fn list(&self, _: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.files.keys().cloned().collect())
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(self.part(file, 0..u64::MAX)?.bytes)
    }

    fn tail(&self, _: &Path, _: u64) -> io::Result<Vec<u8>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn range(&self, file: &Path, range: Range<u64>) -> io::Result<FilePart> {
        assert!(!range.is_empty());
        if self.can_seek { self.part(file, range) } else { Err(ErrorKind::Unsupported.into()) }
    }

    fn ring(&self, _: &Path) -> io::Result<FlightSnapshot> {
        Err(ErrorKind::NotFound.into())
    }

    fn is_held(&self, _: &Path) -> Option<bool> {
        Some(false)
    }
}
