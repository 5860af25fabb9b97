//! A rank's files on disk: starting segments, and deleting the oldest to stay within the cap or the disk.

use std::collections::VecDeque;
use std::fs;
use std::io;

use super::earlier::{Earlier, EndedSegment};
use super::file_names::segment_name;
use super::opening::Header;
use super::segment::{Segment, remove_unless_replaced};
use crate::os;
use crate::settings::{Mode, Settings};

const SEGMENTS_UNDER_CAP: u64 = 8;
const BATCH_BYTES: u64 = 256 * 1024;
/// A full disk makes segments no smaller than this. Deleting a lone smaller one would gain nothing.
const SMALL_SEGMENT_BYTES: u64 = 64 * 1024;

pub(super) struct Segments<'a> {
    settings: &'a Settings,
    rank: u32,
    replica: Option<u32>,
    /// `None` in strict mode, which has one file and deletes nothing.
    cap: Option<u64>,
    segment_bytes: u64,
    /// What earlier processes of this rank left, oldest first. It counts against the cap.
    inherited: VecDeque<EndedSegment>,
    /// Oldest first. The last one is being written.
    kept: VecDeque<Segment>,
    started: u64,
    name_attempt: u64,
}

impl<'a> Segments<'a> {
    pub(super) fn new(settings: &'a Settings, rank: u32) -> Self {
        let cap = (settings.mode == Mode::Serve).then_some(settings.max_bytes);
        Self {
            settings,
            rank,
            replica: None,
            cap,
            segment_bytes: cap.map_or(u64::MAX, |cap| cap / SEGMENTS_UNDER_CAP),
            inherited: VecDeque::new(),
            kept: VecDeque::new(),
            started: 0,
            name_attempt: 1,
        }
    }

    /// It may become known only after the first segment is started.
    pub(super) fn set_replica(&mut self, replica: Option<u32>) {
        if std::mem::replace(&mut self.replica, replica) != replica {
            self.survey_disk();
        }
    }

    /// How much to gather before a write.
    #[inline]
    pub(super) fn batch_bytes(&self) -> usize {
        BATCH_BYTES.min(self.segment_bytes / 4) as usize
    }

    /// The segment that is being written.
    pub(super) fn current(&mut self) -> Option<&mut Segment> {
        self.kept.back_mut().filter(|segment| segment.number + 1 == self.started)
    }

    /// Whether this many more bytes would go into the current segment.
    pub(super) fn has_room(&mut self, length: usize) -> bool {
        let limit = self.segment_bytes;
        self.current().is_some_and(|segment| segment.bytes + length as u64 <= limit)
    }

    /// Lets go of the segments that somebody has deleted, emptied or renamed, so that a new one is started.
    pub(super) fn forget_damaged(&mut self) {
        if self.cap.is_none() {
            return;
        }
        if self.kept.back().is_some_and(Segment::is_renamed) {
            self.kept.pop_back();
        }
        for segment in std::mem::take(&mut self.kept) {
            if segment.is_intact() {
                self.kept.push_back(segment);
            } else if segment.is_emptied() {
                segment.remove();
            }
        }
    }

    /// Writes all of `lines` or none. `header` gives the rows that start a segment of some number.
    pub(super) fn append(&mut self, lines: &[u8], header: impl Fn(u64) -> Header) -> io::Result<()> {
        if lines.is_empty() && self.started > 0 {
            return Ok(());
        }
        self.forget_damaged();
        loop {
            match self.try_append(lines, &header) {
                Err(error) if is_out_of_space(&error) && self.free_space() => {}
                outcome => return outcome,
            }
        }
    }

    fn try_append(&mut self, lines: &[u8], header: impl Fn(u64) -> Header) -> io::Result<()> {
        if self.has_room(lines.len()) {
            self.stay_under_cap(lines.len(), 1);
            return self.kept.back_mut().map_or(Ok(()), |segment| segment.append(lines));
        }
        fs::create_dir_all(&self.settings.dir)?;
        self.survey_disk();
        let header = header(self.started);
        let text = [&header.text, lines].concat();
        self.stay_under_cap(text.len(), 0);
        let mut segment = self.create(&header)?;
        if let Err(error) = segment.append(&text) {
            segment.remove();
            return Err(error);
        }
        self.kept.push_back(segment);
        self.started += 1;
        Ok(())
    }

    /// Finds what has ended since the last look, and sizes the next segment by the room that there is.
    fn survey_disk(&mut self) {
        let Some(cap) = self.cap else { return };
        let Settings { dir, run, .. } = self.settings;
        self.inherited = Earlier::new(self.rank, run).segments(dir, self.replica).into();
        let free = os::file_system(dir).map(|disk| disk.f_bavail.saturating_mul(disk.f_bsize as u64));
        let room = free.unwrap_or(u64::MAX).saturating_add(self.used_bytes());
        self.segment_bytes =
            (room / SEGMENTS_UNDER_CAP).max(SMALL_SEGMENT_BYTES).min(cap / SEGMENTS_UNDER_CAP);
    }

    fn used_bytes(&self) -> u64 {
        let inherited = self.inherited.iter().map(|segment| segment.metadata.len());
        inherited.chain(self.kept.iter().map(|segment| segment.bytes)).sum()
    }

    fn stay_under_cap(&mut self, length: usize, spared: usize) {
        let Some(cap) = self.cap else { return };
        let mut used = self.used_bytes();
        while used + length as u64 > cap {
            let Some(freed) = self.delete_oldest(spared) else { return };
            used -= freed;
        }
    }

    /// For a disk that is smaller than the cap. False if there is nothing worth deleting.
    fn free_space(&mut self) -> bool {
        let is_newest_small = self.kept.back().is_some_and(|segment| segment.bytes < SMALL_SEGMENT_BYTES / 2);
        self.cap.is_some() && self.delete_oldest(is_newest_small.into()).is_some()
    }

    /// Returns its size. This process's newest `spared` segments are never deleted.
    fn delete_oldest(&mut self, spared: usize) -> Option<u64> {
        if let Some(EndedSegment { path, metadata }) = self.inherited.pop_front() {
            remove_unless_replaced(&path, &metadata);
            return Some(metadata.len());
        }
        if self.kept.len() <= spared {
            return None;
        }
        let oldest = self.kept.pop_front()?;
        let bytes = oldest.bytes;
        oldest.remove();
        Some(bytes)
    }

    fn create(&mut self, header: &Header) -> io::Result<Segment> {
        loop {
            let name = segment_name(self.rank, std::process::id().into(), self.name_attempt, self.started);
            match Segment::create(self.settings.dir.join(name), self.started, header.late_keys.clone()) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.name_attempt += 1,
                created => return created,
            }
        }
    }

    /// Replaces the late keys of every segment's `trace.open` row. False if no segment took them.
    pub(super) fn amend_headers(&self, late_keys: &[u8]) -> bool {
        let mut is_saved = false;
        for segment in self.kept.iter().filter(|segment| late_keys.len() <= segment.late_keys.len()) {
            let mut padded = late_keys.to_vec();
            padded.resize(segment.late_keys.len(), b' ');
            is_saved |= segment.overwrite(segment.late_keys.start as u64, &padded);
        }
        is_saved
    }

    /// Deletes what this process has written. A later write starts from the first segment.
    pub(super) fn remove_own(&mut self) {
        self.started = 0;
        self.kept.drain(..).for_each(Segment::remove);
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
