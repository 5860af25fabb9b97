//! Checks that nothing which bears on a window lies in what was skipped.

use std::ops::Range;

use foldhash::HashMap;
use trace_runtime::RequestEvent::{self, Aborted, Arrived, Finished, FirstToken, Queued};

use super::{Margin, merged};
use crate::model::filter::Filter;
use crate::model::{Chunk, Recording};

pub(in crate::read) fn is_enough(recordings: &[Recording], filter: &Filter, margin: Margin) -> bool {
    recordings.iter().all(|recording| has_whole_chunks(recording) && has_long_spans(recording, filter))
        && has_whole_requests(recordings, filter, margin)
}

/// On a GPU a chunk's spans may follow many later chunks.
fn has_whole_chunks(recording: &Recording) -> bool {
    let unread = &recording.unread;
    let may_have_unread_rows = |chunk: &Chunk| {
        let may_start_earlier = unread.iter().any(|unread| *unread.steps.start() <= chunk.step);
        let may_end_later = unread.iter().any(|unread| chunk.step <= *unread.steps.end());
        (!chunk.has_begun && may_start_earlier) || (chunk.awaits_rows && may_end_later)
    };
    !recording.chunks.iter().any(|chunk| chunk.is_selected && may_have_unread_rows(chunk))
}

/// A span outside any chunk is written when it ends, and nothing counts it. The others show how long that may take.
fn has_long_spans(recording: &Recording, filter: &Filter) -> bool {
    let window = filter.window.unix_ns();
    let ends = window.start..window.end.saturating_add(recording.longest_loose_span_ns.saturating_mul(2));
    !filter.keeps_spans_outside_chunks()
        || recording.longest_loose_span_ns == 0
        || !recording.unread.iter().any(|unread| overlap(&unread.unix_ns, &ends))
}

/// What was read of one request.
#[derive(Default)]
struct Seen {
    unix_ns: Range<u64>,
    /// Until its first token, if that was seen.
    first_token_ns: Option<u64>,
    has_rows: bool,
    has_start: bool,
    has_end: bool,
    is_in_selected_chunk: bool,
    /// Whether it is in a chunk next to what was skipped.
    is_at_edge: bool,
}

/// A request in the window must be read whole, and so must those that it may have waited behind.
fn has_whole_requests(recordings: &[Recording], filter: &Filter, margin: Margin) -> bool {
    let unread = recordings.iter().flat_map(|recording| &recording.unread);
    let unread = merged(unread.map(|unread| unread.unix_ns.clone()).collect(), 0);
    let records =
        |event: &RequestEvent| recordings.iter().any(|recording| recording.request_events.contains(event));
    let start = [Arrived, Queued].into_iter().find(records);
    let end = [Finished, FirstToken].into_iter().find(records);
    let requests = seen_requests(recordings, margin, start, end);
    let has_rows = requests.values().any(|seen| seen.has_rows);

    let window = filter.window.unix_ns();
    let is_kept = |seen: &&Seen| {
        seen.is_in_selected_chunk || (filter.steps.is_empty() && window.contains(&seen.unix_ns.start))
    };
    let wait = |seen: &Seen| seen.unix_ns.start..seen.first_token_ns.unwrap_or(seen.unix_ns.end);
    let waits = merged(requests.values().filter(is_kept).filter(|seen| seen.has_rows).map(wait).collect(), 0);
    requests.values().all(|seen| {
        // With no first or last row, it may reach into the nearest time that was skipped.
        let mut reach = seen.unix_ns.clone();
        if seen.has_rows && start.is_some() && !seen.has_start {
            let earlier = unread.iter().rfind(|unread| unread.start < reach.start);
            reach.start = earlier.map_or(reach.start, |unread| unread.end.saturating_sub(1).min(reach.start));
        }
        if seen.has_rows && end.is_some() && !seen.has_end {
            let later = unread.iter().find(|unread| reach.end < unread.end);
            reach.end = later.map_or(reach.end, |unread| unread.start.saturating_add(1).max(reach.end));
        }
        // With no request rows, only a rank's own chunks tell of a request, and other replicas were read at other times.
        let is_cut = seen.is_at_edge || (has_rows && overlaps_any(&unread, &reach));
        !is_cut || !(is_kept(&seen) || overlaps_any(&waits, &reach))
    })
}

fn seen_requests(
    recordings: &[Recording],
    margin: Margin,
    start: Option<RequestEvent>,
    end: Option<RequestEvent>,
) -> HashMap<&str, Seen> {
    fn note<'a, 'b>(requests: &'b mut HashMap<&'a str, Seen>, id: &'a str, unix_ns: u64) -> &'b mut Seen {
        let seen =
            requests.entry(id).or_insert_with(|| Seen { unix_ns: unix_ns..unix_ns, ..Seen::default() });
        seen.unix_ns = seen.unix_ns.start.min(unix_ns)..seen.unix_ns.end.max(unix_ns);
        seen
    }
    let mut requests = HashMap::default();
    for recording in recordings {
        for row in &recording.requests {
            let unix_ns = recording.unix_ns(row.host_start_ns);
            let seen = note(&mut requests, &row.request, unix_ns);
            seen.has_rows = true;
            seen.has_start |= row.state == start;
            seen.has_end |= row.state == end || row.state == Some(Aborted);
            if row.state == Some(FirstToken) {
                seen.first_token_ns = seen.first_token_ns.max(Some(unix_ns));
            }
        }
        for chunk in recording.chunks.iter().chain(&recording.unsampled) {
            let near =
                chunk.step.saturating_sub(margin.chunks / 2)..=chunk.step.saturating_add(margin.chunks / 2);
            let is_at_edge = (recording.unread.iter())
                .any(|unread| unread.steps.start() <= near.end() && near.start() <= unread.steps.end());
            for member in &*chunk.members {
                let seen = note(&mut requests, &member.request, recording.unix_ns(chunk.begin_ns));
                seen.is_in_selected_chunk |= chunk.is_selected;
                seen.is_at_edge |= is_at_edge;
            }
        }
    }
    requests
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// `ranges` are in order, and apart.
fn overlaps_any(ranges: &[Range<u64>], other: &Range<u64>) -> bool {
    let next = ranges.get(ranges.partition_point(|range| range.end <= other.start));
    next.is_some_and(|range| overlap(range, other))
}
