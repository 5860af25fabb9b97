//! Finds the recordings in the followed folders, and keeps what is held of them within bounds.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::digest::{Digest, Lines};
use super::feed::{Feed, Progress};
use super::head::Head;
use super::segments::Position;
use super::{Files, Look, Start};
use crate::model::Recording;
use crate::model::control::Identity;

/// For all recordings together. Past these the oldest lines go, and requests then lack parts or are not counted.
const MAX_CHUNK_BYTES: usize = 6 << 20;
const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_ABSENT_RECORDINGS: usize = 256;
/// About 200 chunks, which an outlier is compared with.
const LINES_FOR_OUTLIERS: usize = 600;
/// On a network file system, a live process may not seem to hold its file.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Folder {
    pub(super) files: Arc<dyn Files>,
    pub(super) paths: Vec<PathBuf>,
    pub(super) feeds: BTreeMap<Identity, Feed>,
    known: HashMap<PathBuf, KnownFile>,
    /// For the recordings that have no file here now, oldest first.
    pub(super) resumed: BTreeMap<Identity, Progress>,
    starts_at_end: bool,
}

struct KnownFile {
    modified: Option<SystemTime>,
    /// Its recording and its number. `None` if it is no segment.
    segment: Option<(Identity, u64)>,
}

impl Folder {
    pub(super) fn new(files: Arc<dyn Files>, paths: Vec<PathBuf>, start: Start) -> Self {
        let starts_at_end = matches!(start, Start::Now);
        let resumed = match start {
            Start::At(checkpoint) => BTreeMap::from_iter(checkpoint.recordings),
            Start::Now => BTreeMap::new(),
        };
        Self { files, paths, feeds: BTreeMap::new(), known: HashMap::new(), resumed, starts_at_end }
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &Feed> {
        self.feeds.values().filter(|feed| !feed.progress.is_done)
    }

    pub(super) fn active_mut(&mut self) -> impl Iterator<Item = &mut Feed> {
        self.feeds.values_mut().filter(|feed| !feed.progress.is_done)
    }

    pub(super) fn feed_of(&self, recording: &Recording) -> Option<&Feed> {
        self.feeds.get(&recording.open.as_ref()?.identity())
    }

    /// Lists the folders again. Only the heads of files that have changed are read.
    pub(super) fn refresh(&mut self, look: &mut Look) {
        let mut before = std::mem::take(&mut self.known);
        for feed in self.feeds.values_mut() {
            feed.segments.paths.clear();
            feed.has_moved = false;
        }
        for file in self.plain_files() {
            let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
            let segment = match before.remove(&file) {
                Some(known) if known.modified == modified && known.segment.is_some() => known.segment,
                known => self.read_head(&file, known.is_some(), look),
            };
            if let Some((identity, number)) = &segment
                && let Some(feed) = self.feeds.get_mut(identity)
            {
                feed.segments.paths.entry(*number).or_insert_with(|| file.clone());
            }
            self.known.insert(file, KnownFile { modified, segment });
        }
        self.place_new_feeds();
        self.note_endings();
        self.choose_leads();
    }

    /// A folder with no trace stands for the folders in it, and one that is not there may be yet to come. It goes by
    /// names alone, since it runs at every look.
    fn plain_files(&self) -> Vec<PathBuf> {
        let is_plain = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "jsonl");
        let inside = |folder: &PathBuf| self.files.list(folder).unwrap_or_default();
        let mut files = self.paths.clone();
        for path in &self.paths {
            let entries = inside(path);
            if !entries.iter().any(is_plain) {
                files.extend(entries.iter().flat_map(inside));
            }
            files.extend(entries);
        }
        files.retain(is_plain);
        files.sort();
        files.dedup();
        files
    }

    fn read_head(&mut self, file: &Path, was_known: bool, look: &mut Look) -> Option<(Identity, u64)> {
        let Head { open, open_row, engine_row } = match Head::read(&*self.files, file) {
            Ok(head) => head?,
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound {
                    look.problems.push(format!("cannot follow {}: {error}", file.display()));
                }
                return None;
            }
        };
        let identity = open.identity();
        let segment = open.segment;
        let feed = self.feeds.entry(identity.clone()).or_insert_with(|| {
            let unplaced = Progress { position: Position::UNPLACED, ..Progress::default() };
            Feed::new(open.clone(), self.resumed.remove(&identity).unwrap_or(unplaced))
        });
        if was_known {
            feed.progress.is_done = false;
            feed.progress.has_given_all = false;
        }
        // A rank's groups may be declared late.
        if segment >= feed.open.segment || feed.digest.open.is_empty() {
            feed.open = open;
            feed.digest.open = open_row;
            if feed.digest.engine.is_empty() {
                feed.digest.engine = engine_row;
            }
        }
        Some((identity, segment))
    }

    fn place_new_feeds(&mut self) {
        for feed in self.feeds.values_mut().filter(|feed| feed.segments.next == Position::UNPLACED) {
            let paths = &feed.segments.paths;
            feed.segments.next = match paths.last_key_value() {
                Some((&segment, path)) if self.starts_at_end => {
                    let length = self.files.open_file(path).and_then(|file| Ok(file.metadata()?.len()));
                    Position { segment, offset: length.unwrap_or(0) }
                }
                _ => Position { segment: paths.keys().next().copied().unwrap_or(0), offset: 0 },
            };
            if self.starts_at_end {
                feed.progress.is_end_judged =
                    paths.values().all(|path| self.files.is_held(path) != Some(true));
            }
        }
        self.starts_at_end = false;
    }

    fn note_endings(&mut self) {
        for feed in self.feeds.values_mut().filter(|feed| !feed.progress.is_done) {
            let last = feed.segments.paths.values().next_back();
            let is_held = last.is_some_and(|path| self.files.is_held(path) == Some(true));
            feed.released = (!is_held).then(|| feed.released.unwrap_or_else(Instant::now));
            feed.progress.is_end_judged &= !is_held;
            let modified = last.and_then(|path| self.known.get(path)?.modified);
            let is_fresh = modified.is_some_and(|time| time.elapsed().unwrap_or_default() < ABANDONED_AFTER);
            feed.is_abandoned = !is_held && !is_fresh;
            feed.is_at_end = false;
        }
    }

    fn choose_leads(&mut self) {
        let group = |feed: &Feed| {
            (feed.open.run().to_owned(), feed.open.replica(), feed.open.pipeline_stage(), feed.clock())
        };
        let mut lowest = BTreeMap::<_, u32>::new();
        for feed in self.active().filter(|feed| !feed.open.is_front_end) {
            let rank = lowest.entry(group(feed)).or_insert(feed.open.rank);
            *rank = feed.open.rank.min(*rank);
        }
        for feed in self.active_mut().filter(|feed| !feed.open.is_front_end) {
            feed.is_lead = lowest.get(&group(feed)) == Some(&feed.open.rank);
        }
    }

    /// Lets go of the chunks that nothing needs, and of the recordings that are over.
    pub(super) fn forget(&mut self, finds_incidents: bool, look: &mut Look) {
        for feed in self.active_mut() {
            let chunks = &mut feed.digest.chunks;
            let history = if finds_incidents && feed.is_lead { LINES_FOR_OUTLIERS } else { 0 };
            chunks.drop_first(
                chunks.count_before(feed.needed_from_ns).min(chunks.len().saturating_sub(history)),
            );
            if !finds_incidents {
                feed.marks.clear();
            }
            let is_judged = !finds_incidents || feed.progress.is_end_judged;
            if feed.is_spent() && is_judged {
                feed.progress.is_done = true;
                feed.digest.chunks = Lines::default();
                feed.marks = Default::default();
                feed.phases = Default::default();
                feed.segments.close();
            }
        }
        self.limit(|digest| &mut digest.chunks, MAX_CHUNK_BYTES);
        look.dropped_request_rows += self.limit(|digest| &mut digest.requests, MAX_REQUEST_BYTES);
        for feed in self.active_mut() {
            feed.phases.forget_before(feed.digest.chunks.iter().next().map_or(0, |line| line.ns));
        }
        // Their files may only be out of reach for a while, and must not be counted again.
        let gone =
            self.feeds.extract_if(.., |_, feed| feed.progress.is_done && feed.segments.paths.is_empty());
        self.resumed.extend(gone.map(|(identity, feed)| (identity, feed.progress())));
        while self.resumed.len() > MAX_ABSENT_RECORDINGS {
            self.resumed.pop_first();
        }
    }

    /// Returns how many lines it dropped.
    fn limit(&mut self, lines_of: fn(&mut Digest) -> &mut Lines, max_bytes: usize) -> u64 {
        let mut all: Vec<_> = self.active_mut().map(|feed| lines_of(&mut feed.digest)).collect();
        let mut dropped = 0;
        while all.iter().map(|lines| lines.bytes()).sum::<usize>() > max_bytes {
            let Some(largest) = all.iter_mut().max_by_key(|lines| lines.bytes()) else { break };
            let count = largest.len().div_ceil(16);
            largest.drop_first(count);
            dropped += count as u64;
        }
        dropped
    }
}
