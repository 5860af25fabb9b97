//! A rank's files on disk: appending whole lines, starting segments, and deleting the oldest.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SEGMENTS_UNDER_CAP: u64 = 8;
const BATCH_BYTES: u64 = 256 * 1024;

struct Segment {
    path: PathBuf,
    /// Held open, so that no other file can come to have its inode.
    file: File,
    number: u64,
    bytes: u64,
}

pub(super) struct Segments {
    dir: PathBuf,
    stem: String,
    cap: Option<u64>,
    /// Oldest first. The last one is being written.
    kept: VecDeque<Segment>,
    started: u64,
}

impl Segments {
    pub(super) fn new(dir: &Path, stem: String, cap: Option<u64>) -> Self {
        Self { dir: dir.into(), stem, cap, kept: VecDeque::new(), started: 0 }
    }

    /// How much to gather before a write.
    #[inline]
    pub(super) fn batch_bytes(&self) -> usize {
        self.cap.map_or(BATCH_BYTES, |cap| BATCH_BYTES.min(cap / SEGMENTS_UNDER_CAP / 4)) as usize
    }

    /// Writes all of `lines` or none. `header` gives the rows that start a segment of some number.
    pub(super) fn append(&mut self, lines: &[u8], header: impl FnOnce(u64) -> Vec<u8>) -> io::Result<()> {
        if lines.is_empty() && self.started > 0 {
            return Ok(());
        }
        let length = lines.len() as u64;
        // An operator who frees a full disk may delete or empty the very file that is being written.
        self.kept.retain(|segment| self.cap.is_none() || segment.is_intact());
        let has_room =
            |segment: &Segment| self.cap.is_none_or(|cap| segment.bytes + length <= cap / SEGMENTS_UNDER_CAP);
        let is_current = |segment: &&Segment| segment.number + 1 == self.started;
        if self.kept.back().filter(is_current).is_some_and(has_room) {
            self.make_room(length, 1);
            return self.kept.back_mut().map_or(Ok(()), |segment| segment.append(lines));
        }
        let text = [&header(self.started), lines].concat();
        self.make_room(text.len() as u64, 0);
        let mut segment = self.create()?;
        segment.append(&text).inspect_err(|_| segment.remove())?;
        self.kept.push_back(segment);
        self.started += 1;
        Ok(())
    }

    /// Deletes the oldest segments, but for the last `spared`, until `length` more bytes fit.
    fn make_room(&mut self, length: u64, spared: usize) {
        let used = |kept: &VecDeque<Segment>| kept.iter().map(|segment| segment.bytes).sum::<u64>();
        while self.kept.len() > spared && self.cap.is_some_and(|cap| used(&self.kept) + length > cap) {
            self.kept.pop_front().inspect(Segment::remove);
        }
    }

    /// Containers reuse process ids, so a name may be taken.
    fn create(&mut self) -> io::Result<Segment> {
        fs::create_dir_all(&self.dir)?;
        let suffix = if self.started == 0 { ".jsonl".into() } else { format!(".{}.jsonl", self.started) };
        let (mut stem, mut attempt) = (self.stem.clone(), 1u64);
        loop {
            let path = self.dir.join(format!("{stem}{suffix}"));
            match File::options().append(true).create_new(true).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
                created => {
                    self.stem = stem;
                    return created.map(|file| Segment { path, file, number: self.started, bytes: 0 });
                }
            }
            stem = format!("{}-{attempt}", self.stem);
        }
    }
}

impl Segment {
    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        // Shrinking a file needs no space, and takes back the part of a line that did fit.
        self.file.write_all(lines).inspect_err(|_| _ = self.file.set_len(self.bytes))?;
        self.bytes += lines.len() as u64;
        Ok(())
    }

    fn is_intact(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|file| file.nlink() > 0 && (!file.is_file() || file.len() == self.bytes))
    }

    /// Leaves alone any other file that has taken its name.
    fn remove(&self) {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        if let (Ok(ours), Ok(named)) = (self.file.metadata(), self.path.symlink_metadata())
            && identity(ours) == identity(named)
        {
            let _ = fs::remove_file(&self.path);
        }
    }
}
