//! A rank's files on disk: starting segments, and deleting the oldest to stay within the cap or the disk.

mod predecessors;
mod segment;

use std::collections::VecDeque;
use std::fs;
use std::io;

use super::rows::Header;
use crate::format::file_names::segment_name;
use crate::settings::{Mode, Settings};
use crate::sys::host;
use predecessors::EndedSegment;
pub(super) use predecessors::Predecessors;
use segment::{Segment, remove_unless_replaced};

const SEGMENTS_UNDER_CAP: u64 = 8;
const BATCH_BYTES: u64 = 256 * 1024;
/// A full disk makes segments no smaller than this. Deleting a lone smaller one would gain nothing.
const SMALL_SEGMENT_BYTES: u64 = 64 * 1024;

pub(super) struct Segments<'a> {
    settings: &'a Settings,
    rank: Option<u32>,
    replica: Option<u32>,
    /// `None` in strict mode, which has one file and deletes nothing.
    cap: Option<u64>,
    segment_bytes: u64,
    /// What earlier processes of this rank left, oldest first. It counts against the cap.
    inherited: VecDeque<EndedSegment>,
    /// Oldest first. The last one is being written.
    own: VecDeque<Segment>,
    next_number: u64,
    /// Goes up while a name is taken, as by another container's process of the same id.
    name_attempt: u64,
}

impl<'a> Segments<'a> {
    pub(super) fn new(settings: &'a Settings, rank: Option<u32>) -> Self {
        let cap = (settings.mode == Mode::Serve).then_some(settings.max_bytes);
        Self {
            settings,
            rank,
            replica: None,
            cap,
            segment_bytes: cap.map_or(u64::MAX, |cap| cap / SEGMENTS_UNDER_CAP),
            inherited: VecDeque::new(),
            own: VecDeque::new(),
            next_number: 0,
            name_attempt: 1,
        }
    }

    /// It may become known only after the first segment is started.
    pub(super) fn set_replica(&mut self, replica: Option<u32>) {
        if self.replica != replica {
            self.replica = replica;
            self.scan_disk();
        }
    }

    /// How much to gather before a write.
    #[inline]
    pub(super) fn batch_bytes(&self) -> usize {
        BATCH_BYTES.min(self.segment_bytes / 4) as usize
    }

    /// The segment that is being written.
    pub(super) fn current(&mut self) -> Option<&mut Segment> {
        self.own.back_mut().filter(|segment| segment.number + 1 == self.next_number)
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
        if self.own.back().is_some_and(Segment::is_renamed) {
            self.own.pop_back();
        }
        for segment in std::mem::take(&mut self.own) {
            if segment.is_intact() {
                self.own.push_back(segment);
            } else if segment.is_emptied() {
                segment.remove();
            }
        }
    }

    /// Writes all of `lines` or none. `header` gives the rows that start a segment of some number.
    pub(super) fn append(&mut self, lines: &[u8], header: impl Fn(u64) -> Header) -> io::Result<()> {
        if lines.is_empty() && self.next_number > 0 {
            return Ok(());
        }
        self.forget_damaged();
        loop {
            let outcome = self.try_append(lines, &header);
            if !outcome.as_ref().is_err_and(is_out_of_space) {
                return outcome;
            }
            let has_freed_space = self.free_space();
            if !has_freed_space {
                return outcome;
            }
        }
    }

    fn try_append(&mut self, lines: &[u8], header: impl Fn(u64) -> Header) -> io::Result<()> {
        if self.has_room(lines.len()) {
            self.stay_under_cap(lines.len(), 1);
            return self.own.back_mut().map_or(Ok(()), |segment| segment.append(lines));
        }
        fs::create_dir_all(&self.settings.dir)?;
        self.scan_disk();
        let header = header(self.next_number);
        let text = [&header.text, lines].concat();
        self.stay_under_cap(text.len(), 0);
        let mut segment = self.create(&header)?;
        if let Err(error) = segment.append(&text) {
            segment.remove();
            return Err(error);
        }
        self.own.push_back(segment);
        self.next_number += 1;
        Ok(())
    }

    /// Finds what has ended since the last look, and sizes the next segment by the room that there is.
    fn scan_disk(&mut self) {
        let Some(cap) = self.cap else { return };
        let Settings { dir, run, .. } = self.settings;
        self.inherited = Predecessors::new(self.rank, run).segments(dir, self.replica).into();
        let free = host::file_system(dir).map(|disk| disk.f_bavail.saturating_mul(disk.f_bsize as u64));
        let room = free.unwrap_or(u64::MAX).saturating_add(self.used_bytes());
        self.segment_bytes =
            (room / SEGMENTS_UNDER_CAP).max(SMALL_SEGMENT_BYTES).min(cap / SEGMENTS_UNDER_CAP);
    }

    fn used_bytes(&self) -> u64 {
        let inherited = self.inherited.iter().map(|segment| segment.metadata.len());
        inherited.chain(self.own.iter().map(|segment| segment.bytes)).sum()
    }

    /// Makes room for `length` more bytes. The newest `protected` segments of this process stay.
    fn stay_under_cap(&mut self, length: usize, protected: usize) {
        let Some(cap) = self.cap else { return };
        let mut used = self.used_bytes();
        while used + length as u64 > cap {
            let Some(freed) = self.delete_oldest(protected) else { return };
            used -= freed;
        }
    }

    /// For a disk that is smaller than the cap. False if there is nothing worth deleting.
    fn free_space(&mut self) -> bool {
        let is_newest_small = self.own.back().is_some_and(|segment| segment.bytes < SMALL_SEGMENT_BYTES / 2);
        let protected = if is_newest_small { 1 } else { 0 };
        self.cap.is_some() && self.delete_oldest(protected).is_some()
    }

    /// Returns its size. This process's newest `protected` segments are never deleted.
    fn delete_oldest(&mut self, protected: usize) -> Option<u64> {
        if let Some(EndedSegment { path, metadata }) = self.inherited.pop_front() {
            remove_unless_replaced(&path, &metadata);
            return Some(metadata.len());
        }
        if self.own.len() <= protected {
            return None;
        }
        let oldest = self.own.pop_front()?;
        let bytes = oldest.bytes;
        oldest.remove();
        Some(bytes)
    }

    fn create(&mut self, header: &Header) -> io::Result<Segment> {
        loop {
            let name =
                segment_name(self.rank, std::process::id().into(), self.name_attempt, self.next_number);
            match Segment::create(self.settings.dir.join(name), self.next_number, header.late_keys.clone()) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => self.name_attempt += 1,
                created => return created,
            }
        }
    }

    /// Replaces the late keys of every segment's `trace.open` row. False if no segment took them.
    pub(super) fn amend_open_rows(&self, late_keys: &[u8]) -> bool {
        let mut is_saved = false;
        for segment in self.own.iter().filter(|segment| late_keys.len() <= segment.late_keys.len()) {
            let mut padded = late_keys.to_vec();
            padded.resize(segment.late_keys.len(), b' ');
            is_saved |= segment.overwrite(segment.late_keys.start as u64, &padded);
        }
        is_saved
    }

    /// Deletes what this process has written. A later write starts from the first segment.
    pub(super) fn remove_own(&mut self) {
        self.next_number = 0;
        self.own.drain(..).for_each(Segment::remove);
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
