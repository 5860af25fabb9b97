//! Finds the part of a recording's files that holds a stretch of time.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use trace_runtime::__private::schema::key;

use super::feed::Feed;
use super::pieces::Piece;
use super::segments::Position;
use super::{Files, SECOND_NS};
use crate::model::control::Identity;
use crate::row::json;

/// Of one recording.
const MAX_BYTES: u64 = 16 << 20;
/// A request arrives some time before its chunks.
const FRONT_END_MARGIN_NS: u64 = 60 * SECOND_NS;
/// A GPU's spans are written after later chunks have begun.
const MARGIN_NS: u64 = 2 * SECOND_NS;

pub(super) struct Slice {
    pub(super) recording: Identity,
    /// Whether the recording has rows after it.
    pub(super) is_cut: bool,
    is_held: bool,
    /// In order, each with the head that its bytes lack.
    segments: Vec<(PathBuf, Vec<u8>, Range<u64>)>,
}

impl Slice {
    pub(super) fn new(feed: &Feed, unix_ns: &Range<u64>) -> Self {
        let margin_ns = if feed.open.is_front_end { FRONT_END_MARGIN_NS } else { 0 };
        let since_ns = feed.host_ns(unix_ns.start).saturating_sub(margin_ns);
        let until_ns = feed.host_ns(unix_ns.end).saturating_add(MARGIN_NS);
        let before = feed.marks.iter().rev().find(|(ns, _)| *ns < since_ns).or(feed.marks.front());
        let start = before.map_or(feed.segments.next, |&(_, position)| position);
        let end = feed.marks.iter().find(|(ns, _)| *ns > until_ns).map(|&(_, position)| position);
        let end = end.or((!feed.is_at_end).then_some(feed.segments.next));

        let mut segments = Vec::new();
        let mut room = MAX_BYTES;
        let last_segment = end.map_or(u64::MAX, |end| end.segment).max(start.segment);
        for (&segment, path) in feed.segments.paths.range(start.segment..=last_segment).rev() {
            let offset_in = |position: Position| (position.segment == segment).then_some(position.offset);
            let length = || path.metadata().map_or(0, |metadata| metadata.len());
            let to = end.and_then(offset_in).unwrap_or_else(length);
            let from = offset_in(start).unwrap_or(0).max(to.saturating_sub(room));
            room -= to.saturating_sub(from);
            segments.push((path.clone(), if from > 0 { head(feed, segment) } else { Vec::new() }, from..to));
            if room == 0 {
                break;
            }
        }
        segments.reverse();
        Self {
            recording: feed.open.identity(),
            is_cut: end.is_some(),
            is_held: feed.released.is_none(),
            segments,
        }
    }

    /// A segment that has just expired is left out.
    pub(super) fn open(self, files: &dyn Files) -> impl Iterator<Item = Piece> {
        self.segments.into_iter().filter_map(move |(path, head, bytes)| {
            let file = Arc::new(files.open_file(&path).ok()?);
            Some(Piece { rest: Some((file, bytes)), ..Piece::of_text(head, self.is_held) })
        })
    }
}

/// What the segment starts with.
fn head(feed: &Feed, segment: u64) -> Vec<u8> {
    let mut open = json::object(feed.digest.open.trim_ascii()).unwrap_or_default();
    open.insert(key::SEGMENT.into(), segment.into());
    [format!("{}\n", serde_json::Value::from(open)).as_bytes(), &feed.digest.engine].concat()
}
