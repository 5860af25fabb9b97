//! Works out what flat rows leave unsaid: their parent, and whether their chunk is whole.

use std::cmp::Ordering;

use crate::model::{Chunk, Recording};
use crate::row::Span;

/// Times are rounded, so a child may seem to outlast its parent by a little.
const SLACK_NS: u64 = 1000;

/// A span's parent is the innermost span of its thread whose host interval holds its own.
pub(super) fn infer_parents(spans: &[Span], parents: &mut [Option<u32>]) {
    let mut order: Vec<_> = (0..spans.len()).collect();
    order.sort_by(|&a, &b| outermost_first(&spans[a], &spans[b]));
    let end_of = Span::host_end_ns;
    let mut open: Vec<usize> = Vec::new();
    for index in order {
        let span = &spans[index];
        let is_over = |outer: &Span| {
            outer.thread != span.thread
                || end_of(outer) <= span.host_start_ns
                || end_of(outer).saturating_add(SLACK_NS) < end_of(span)
        };
        while open.pop_if(|outer| is_over(&spans[*outer])).is_some() {}
        parents[index] = open.last().map(|&outer| outer as u32);
        // Without a start, nothing can be known to lie inside it.
        if span.host_start_ns > 0 || span.start_ns.is_some() {
            open.push(index);
        }
    }
}

/// By thread and start. Of two that start together, the longer is the outer.
fn outermost_first(a: &Span, b: &Span) -> Ordering {
    let by_start = (a.thread, a.host_start_ns).cmp(&(b.thread, b.host_start_ns));
    by_start
        .then(b.wall_ms.total_cmp(&a.wall_ms))
        .then(b.key.is_chunk_total().cmp(&a.key.is_chunk_total()))
        .then(a.event.cmp(&b.event))
}

/// Some tracers of flat rows write no `chunk.begin` or no `chunk.end` at all, and then none is missing.
pub(super) fn assume_unwritten_bounds(chunks: &mut [Chunk]) {
    let writes_begins = chunks.iter().any(|chunk| chunk.has_begun);
    let writes_ends = chunks.iter().any(|chunk| chunk.has_ended);
    for chunk in chunks {
        chunk.has_begun |= !writes_begins;
        chunk.has_ended |= !writes_ends;
    }
}

/// A chunk is not whole if an event number between its first and its last is nowhere.
pub(super) fn mark_chunks_with_missing_events(recording: &mut Recording) {
    recording.events.sort_unstable();
    recording.events.dedup();
    let events = &recording.events;
    for chunk in &mut recording.chunks {
        if let Some((first, last)) = chunk.events {
            let present = events.partition_point(|&event| event <= last)
                - events.partition_point(|&event| event < first);
            chunk.is_whole &= present as u64 > last - first;
        }
    }
}
