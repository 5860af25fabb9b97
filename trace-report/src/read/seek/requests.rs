//! Whether the requests that bear on a window were read from their start to their end.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use trace_runtime::RequestEvent::{self, Aborted, Arrived, Finished, FirstToken, Queued};

use super::{Margin, merged};
use crate::error::ReadError;
use crate::model::control::RequestRow;
use crate::model::filter::Filter;
use crate::model::{Chunk, Recording};
use crate::read::long::Spool;

/// What was read of one request.
#[derive(Default)]
struct Seen {
    unix_ns: Range<u64>,
    /// 0 if it was not seen.
    first_token_ns: u64,
    has_rows: bool,
    has_start: bool,
    has_end: bool,
    is_in_selected_chunk: bool,
    /// Whether it is in a chunk next to what was skipped.
    is_at_edge: bool,
}

pub(super) struct Requests {
    /// By a hash of the id, which takes less memory.
    seen: HashMap<u64, Seen>,
    /// The first and the last of the events that the engine records.
    start: Option<RequestEvent>,
    end: Option<RequestEvent>,
    has_rows: bool,
    edge_chunks: u64,
}

impl Requests {
    pub(super) fn new(
        recordings: &[Recording],
        margin: Margin,
        mut spool: Option<&mut Spool>,
    ) -> Result<Self, ReadError> {
        let is_recorded = |event: &RequestEvent| {
            recordings.iter().any(|recording| recording.inventory.request_events.contains(event))
        };
        let mut requests = Self {
            seen: HashMap::default(),
            start: [Arrived, Queued].into_iter().find(is_recorded),
            end: [Finished, FirstToken].into_iter().find(is_recorded),
            has_rows: recordings.iter().any(Recording::has_request_rows),
            edge_chunks: margin.chunks / 2,
        };
        for recording in recordings {
            requests.add_rows(recording, &recording.requests);
            requests.add_chunks(recording, &recording.chunks);
            requests.add_chunks(recording, &recording.unsampled);
            let Some(spool) = &mut spool else { continue };
            for page in &recording.inventory.request_pages {
                requests.add_rows(recording, &spool.get(page)?);
            }
            for page in &recording.inventory.chunk_pages {
                requests.add_chunks(recording, &spool.get(page)?);
            }
        }
        Ok(requests)
    }

    fn note(&mut self, id: &str, unix_ns: u64) -> &mut Seen {
        let first = || Seen { unix_ns: unix_ns..unix_ns, ..Seen::default() };
        let seen = self.seen.entry(self.seen.hasher().hash_one(id)).or_insert_with(first);
        seen.unix_ns = seen.unix_ns.start.min(unix_ns)..seen.unix_ns.end.max(unix_ns);
        seen
    }

    fn add_rows(&mut self, recording: &Recording, rows: &[RequestRow]) {
        for row in rows {
            let is_start = row.state == self.start;
            let is_end = row.state == self.end || row.state == Some(Aborted);
            let unix_ns = recording.unix_ns(row.host_start_ns);
            let seen = self.note(&row.request, unix_ns);
            seen.has_rows = true;
            seen.has_start |= is_start;
            seen.has_end |= is_end;
            if row.state == Some(FirstToken) {
                seen.first_token_ns = seen.first_token_ns.max(unix_ns);
            }
        }
    }

    fn add_chunks(&mut self, recording: &Recording, chunks: &[Chunk]) {
        for chunk in chunks {
            let near =
                chunk.step.saturating_sub(self.edge_chunks)..=chunk.step.saturating_add(self.edge_chunks);
            let is_at_edge = (recording.unread.iter())
                .any(|unread| unread.steps.start() <= near.end() && near.start() <= unread.steps.end());
            for member in &*chunk.members {
                let seen = self.note(&member.request, recording.unix_ns(chunk.begin_ns));
                seen.is_in_selected_chunk |= chunk.is_selected;
                seen.is_at_edge |= is_at_edge;
            }
        }
    }

    /// A request in the window must be whole, and so must those that it may have waited behind.
    pub(super) fn are_whole(&self, recordings: &[Recording], filter: &Filter) -> bool {
        let unread = recordings.iter().flat_map(|recording| &recording.unread);
        let unread = merged(unread.map(|unread| unread.unix_ns.clone()).collect(), 0);
        let window = filter.window.unix_ns();
        let is_kept = |seen: &Seen| {
            seen.is_in_selected_chunk || (filter.steps.is_empty() && window.contains(&seen.unix_ns.start))
        };
        let wait = |seen: &Seen| {
            seen.unix_ns.start..if seen.first_token_ns > 0 { seen.first_token_ns } else { seen.unix_ns.end }
        };
        let waits = self.seen.values().filter(|seen| seen.has_rows && is_kept(seen)).map(wait);
        let waits = merged(waits.collect(), 0);
        self.seen.values().all(|seen| {
            let reach = self.reach(seen, &unread);
            // With no request rows, only a rank's own chunks tell of a request. Other replicas were read at other times.
            let is_cut = seen.is_at_edge || (self.has_rows && overlaps_any(&unread, &reach));
            !is_cut || !(is_kept(seen) || overlaps_any(&waits, &reach))
        })
    }

    /// With no first or last row, a request may reach into the nearest time that was skipped.
    fn reach(&self, seen: &Seen, unread: &[Range<u64>]) -> Range<u64> {
        let mut reach = seen.unix_ns.clone();
        if seen.has_rows && self.start.is_some() && !seen.has_start {
            let earlier = unread.iter().rfind(|unread| unread.start < reach.start);
            reach.start = earlier.map_or(reach.start, |unread| unread.end.saturating_sub(1).min(reach.start));
        }
        if seen.has_rows && self.end.is_some() && !seen.has_end {
            let later = unread.iter().find(|unread| reach.end < unread.end);
            reach.end = later.map_or(reach.end, |unread| unread.start.saturating_add(1).max(reach.end));
        }
        reach
    }
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// `ranges` are in order, and apart.
fn overlaps_any(ranges: &[Range<u64>], other: &Range<u64>) -> bool {
    let next = ranges.get(ranges.partition_point(|range| range.end <= other.start));
    next.is_some_and(|range| overlap(range, other))
}
