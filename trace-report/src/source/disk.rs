//! The files of this machine, as a source.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use trace_runtime::__private::{FlightSnapshot, is_held};

use super::{FilePart, PathInfo, PathKind, Source};

/// This machine's file system.
pub struct Disk;

impl Source for Disk {
    fn info(&self, path: &Path) -> io::Result<PathInfo> {
        let metadata = path.metadata()?;
        let kind = if metadata.is_dir() {
            PathKind::Folder
        } else if metadata.is_file() {
            PathKind::File
        } else {
            PathKind::Stream
        };
        Ok(PathInfo { kind, modified: metadata.modified().ok() })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(file)?))
    }

    fn tail(&self, file: &Path, bytes: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(file)?;
        let start = file.metadata()?.len().saturating_sub(bytes);
        file.seek(SeekFrom::Start(start))?;
        let mut tail = Vec::new();
        // A live file grows while it is read.
        file.take(2 * bytes).read_to_end(&mut tail)?;
        Ok(tail)
    }

    fn range(&self, file: &Path, range: Range<u64>) -> io::Result<FilePart> {
        let mut file = File::open(file)?;
        let file_length = file.metadata()?.len();
        file.seek(SeekFrom::Start(range.start.min(file_length)))?;
        Ok(FilePart { bytes: Box::new(file.take(range.end.saturating_sub(range.start))), file_length })
    }

    fn ring(&self, file: &Path) -> io::Result<FlightSnapshot> {
        FlightSnapshot::read(file)
    }

    fn is_held(&self, file: &Path) -> Option<bool> {
        // Opening a pipe would wait for a writer.
        if !file.is_file() {
            return Some(false);
        }
        File::open(file).and_then(|file| is_held(&file)).ok()
    }

    fn canonical(&self, file: &Path) -> PathBuf {
        file.canonicalize().unwrap_or_else(|_| file.into())
    }
}
