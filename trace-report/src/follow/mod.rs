//! Follows live traces, and gives each request and each incident once.
//!
//! `folder` finds the recordings, and a `feed` reads one's new lines. It keeps the few that say what requests and
//! chunks did, as a `digest`. `pieces` shows those to the ordinary reader as if they were files, so `requests` and
//! the `detector` use the same analysis as a report. An `incident` is cut from the files in `slices`.
//! `phases` adds up a chunk's spans, and `checkpoint` lets
//! another process go on.

mod checkpoint;
mod detector;
mod digest;
mod feed;
mod folder;
mod head;
mod incident;
mod phases;
mod pieces;
mod requests;
mod segments;
mod slices;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::export::otlp::resource::StatedResource;
use crate::source::{Disk, Source};
pub use checkpoint::Checkpoint;
use detector::Detector;
use feed::Feed;
use folder::Folder;
pub use incident::{Incident, IncidentKind};
pub use requests::Served;

const SECOND_NS: u64 = 1_000_000_000;
/// A look ends once it has kept or read this much, so that a backlog is taken in steps.
const MAX_KEPT_BYTES_PER_LOOK: usize = 1 << 20;
const MAX_READ_BYTES_PER_LOOK: usize = 256 << 20;
/// By then, every row that belongs with one that was read has been written.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The rows since a waiting request arrived are parsed again at each look, so they make the pause longer.
const PARSED_BYTES_PER_SECOND: f64 = 300e3;

/// A source whose files can be read from any place.
pub trait Files: Source {
    /// Opens one that it has listed.
    fn open_file(&self, file: &Path) -> io::Result<File>;
}

impl Files for Disk {
    fn open_file(&self, file: &Path) -> io::Result<File> {
        File::open(file)
    }
}

/// What to do besides counting requests.
#[derive(Default)]
pub struct FollowerOptions {
    /// Make each request's spans, for this resource. Only then are a rank's spans parsed.
    pub spans: Option<StatedResource>,
    /// Find incidents, in which a stall is this long.
    pub stall_after: Option<Duration>,
}

/// Where to begin in the files that are there already.
pub enum Start {
    /// Where an earlier follower had got to. With the default, that is their beginning.
    At(Checkpoint),
    /// At their ends.
    Now,
}

/// What is new since the look before.
#[derive(Default)]
pub struct Look {
    /// By launch.
    pub served: Vec<Served>,
    /// Each can be written for as long as its rows have not expired.
    pub incidents: Vec<Incident>,
    /// Segments that expired before they were read.
    pub missed_segments: u64,
    /// Rows of requests that were still waiting, and found no room.
    pub dropped_request_rows: u64,
    /// What could not be read.
    pub problems: Vec<String>,
    /// How long to wait before the next look. It is zero while there is a backlog.
    pub pause: Duration,
}

/// Follows the plain trace files in some folders.
pub struct Follower {
    folder: Folder,
    spans: Option<StatedResource>,
    detector: Option<Detector>,
    counter: requests::Counter,
    /// For each monotonic clock, the time up to which all rows have been read.
    settled_ns: BTreeMap<String, u64>,
    /// The same for the next look, if this one reached the end of every file.
    reached_ns: BTreeMap<String, u64>,
}

impl Follower {
    /// Reads nothing yet.
    pub fn new(files: Arc<dyn Files>, paths: Vec<PathBuf>, start: Start, options: FollowerOptions) -> Self {
        let counted_ns = match &start {
            Start::At(checkpoint) => checkpoint.counted_ns.clone(),
            Start::Now => BTreeMap::new(),
        };
        Self {
            folder: Folder::new(files, paths, start),
            spans: options.spans,
            detector: options.stall_after.map(Detector::new),
            counter: requests::Counter::new(counted_ns),
            settled_ns: BTreeMap::new(),
            reached_ns: BTreeMap::new(),
        }
    }

    /// Reads what has been written since the last look.
    pub fn look(&mut self) -> Look {
        let mut look = Look::default();
        self.folder.refresh(&mut look);
        let backlog_unix_ns = self.read(&mut look);
        self.settle(backlog_unix_ns);
        self.counter.count(&mut self.folder, self.spans.as_ref(), &mut look);
        let is_behind = backlog_unix_ns.is_some();
        if let Some(detector) = &mut self.detector {
            detector.detect(&mut self.folder, is_behind, &mut look);
        }
        self.folder.forget(self.detector.is_some(), &mut look);
        if !is_behind {
            let waiting = self
                .folder
                .active()
                .map(|feed| feed.digest.bytes_until(feed.needed_from_ns, feed.settled_ns));
            let seconds = waiting.sum::<usize>() as f64 / PARSED_BYTES_PER_SECOND;
            look.pause = SHORTEST_PAUSE + Duration::from_secs_f64(seconds);
        }
        look
    }

    /// Where a follower must start to give what this one has not given yet.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::new(self.counter.counted_ns(&self.settled_ns), &self.folder)
    }

    /// Always reads the feed that is furthest behind, so that a backlog's requests meet their chunks. Returns the
    /// time at which it stopped, unless it reached every end.
    fn read(&mut self, look: &mut Look) -> Option<u64> {
        let files = self.folder.files.clone();
        let mut unread: Vec<&mut Feed> = self.folder.active_mut().collect();
        let mut block = Vec::new();
        let mut kept_bytes = 0;
        let mut read_bytes = 0;
        let mut stopped_at = None;
        while let Some(index) = (0..unread.len()).min_by_key(|&index| unread[index].latest_unix_ns()) {
            let feed = &mut unread[index];
            if kept_bytes >= MAX_KEPT_BYTES_PER_LOOK || read_bytes >= MAX_READ_BYTES_PER_LOOK {
                stopped_at = Some(feed.latest_unix_ns());
                break;
            }
            let before = feed.digest.bytes();
            let has_more = feed.read(&*files, &mut block, self.spans.is_some(), look);
            kept_bytes += feed.digest.bytes().saturating_sub(before);
            read_bytes += block.len();
            if !has_more {
                unread.swap_remove(index);
            }
        }
        for feed in self.folder.active_mut() {
            feed.add_up_spans();
        }
        stopped_at
    }

    /// It goes by the rows' own times, so no step of the wall clock can lose a request.
    fn settle(&mut self, backlog_unix_ns: Option<u64>) {
        let mut latest_ns = BTreeMap::<String, u64>::new();
        let mut now_settled = std::mem::take(&mut self.reached_ns);
        for feed in self.folder.active_mut() {
            let latest = latest_ns.entry(feed.clock()).or_default();
            *latest = feed.latest_ns.max(*latest);
        }
        match backlog_unix_ns {
            Some(unix_ns) => {
                for feed in self.folder.active_mut() {
                    let read_ns = feed.host_ns(unix_ns).saturating_sub(SECOND_NS);
                    now_settled.entry(feed.clock()).or_insert(read_ns.min(latest_ns[&feed.clock()]));
                }
            }
            None => self.reached_ns = latest_ns,
        }
        for (clock, ns) in now_settled {
            let settled = self.settled_ns.entry(clock).or_default();
            *settled = ns.max(*settled);
        }
        for feed in self.folder.active_mut() {
            feed.settled_ns = self.settled_ns.get(&feed.clock()).copied().unwrap_or(0);
        }
    }
}
