//! Something that went wrong, and how it is written.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::feed::Feed;
use super::folder::Folder;
use super::slices::Slice;
use super::{Files, pieces};
use crate::export::excerpt::Excerpt;
use crate::model::filter::Filter;
use crate::model::time::{Window, timestamp};

/// What happened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IncidentKind {
    /// A rank is `dead`.
    Death,
    /// A rank is `stalled`.
    Stall,
    /// A chunk took much longer than like chunks.
    Outlier,
}

impl IncidentKind {
    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Death => "death",
            Self::Stall => "stall",
            Self::Outlier => "outlier",
        }
    }
}

/// Something that went wrong, with the rows around it.
pub struct Incident {
    /// What it was.
    pub kind: IncidentKind,
    /// The run's name.
    pub run: String,
    /// The rank that it was seen on. Of several, a suspect comes first.
    pub rank: u32,
    /// When the outlier began, or the time of the rank's last row.
    pub time: Timestamp,
    pub(super) details: Value,
    unix_ns: Range<u64>,
    files: Arc<dyn Files>,
    slices: Vec<Slice>,
}

impl Incident {
    /// Takes the rows of the processes that had started by then under the same run name.
    pub(super) fn new(
        kind: IncidentKind,
        folder: &Folder,
        subject: &Feed,
        at_ns: u64,
        unix_ns: Range<u64>,
    ) -> Self {
        let was_there = |feed: &&Feed| {
            let had_ended = feed.released.is_some() && feed.latest_unix_ns() < unix_ns.start;
            feed.open.run() == subject.open.run() && feed.open.unix_ns <= at_ns && !had_ended
        };
        Self {
            kind,
            run: subject.open.run().into(),
            rank: subject.open.rank,
            time: timestamp(at_ns).unwrap_or_default(),
            details: Value::Null,
            files: folder.files.clone(),
            slices: folder.active().filter(was_there).map(|feed| Slice::new(feed, &unix_ns)).collect(),
            unix_ns,
        }
    }

    /// Writes it as a trace.
    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let cut =
            self.slices.iter().filter(|slice| slice.is_cut).map(|slice| slice.recording.clone()).collect();
        let pieces = self.slices.into_iter().flat_map(|slice| slice.open(&*self.files)).collect();
        let time = |ns| Some(UNIX_EPOCH + Duration::from_nanos(ns));
        let window = Window { since: time(self.unix_ns.start), until: time(self.unix_ns.end) };
        let traces =
            pieces::read(pieces, Filter { window, ..Filter::default() }).map_err(io::Error::other)?;
        let details_key = if self.kind == IncidentKind::Outlier { "slow_chunk" } else { "status" };
        let incident = json!({"kind": self.kind.name(), "time": self.time, "rank": self.rank, details_key: self.details});
        let mut excerpt = Excerpt { incident: Some(incident), cut, transform: None };
        traces.iter().try_for_each(|trace| excerpt.write(trace, out))
    }
}
