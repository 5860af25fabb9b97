//! Works out what flat rows leave unsaid: their parent, and whether their chunk is whole.

use crate::model::Recording;
use crate::row::Span;

/// Times are rounded, so a child may seem to outlast its parent by a little.
const SLACK_NS: u64 = 1000;

/// A span's parent is the innermost span of its thread whose host interval holds its own.
pub(super) fn infer_parents(spans: &[Span], parents: &mut [Option<u32>]) {
    let mut order: Vec<_> = (0..spans.len()).collect();
    order.sort_by(|&a, &b| {
        let (a, b) = (&spans[a], &spans[b]);
        let by_length =
            b.wall_ms.total_cmp(&a.wall_ms).then(b.key.is_chunk_total().cmp(&a.key.is_chunk_total()));
        (a.thread, a.host_start_ns)
            .cmp(&(b.thread, b.host_start_ns))
            .then(by_length)
            .then(a.event.cmp(&b.event))
    });
    let end_of = |span: &Span| span.host_start_ns.saturating_add((span.wall_ms * 1e6) as u64);
    let mut open: Vec<usize> = Vec::new();
    for place in order {
        let span = &spans[place];
        let is_over = |outer: &Span| {
            outer.thread != span.thread
                || end_of(outer) <= span.host_start_ns
                || end_of(outer).saturating_add(SLACK_NS) < end_of(span)
        };
        while open.pop_if(|outer| is_over(&spans[*outer])).is_some() {}
        parents[place] = open.last().map(|&outer| outer as u32);
        // Without a start, nothing can be known to lie inside it.
        open.extend((span.host_start_ns > 0 || span.start_ns.is_some()).then_some(place));
    }
}

/// A chunk is not whole if an event number between its first and its last is nowhere.
pub(super) fn mark_holed_chunks(recording: &mut Recording) {
    let events = &recording.events;
    for chunk in &mut recording.chunks {
        if let Some((first, last)) = chunk.events {
            let present = events.partition_point(|&event| event <= last)
                - events.partition_point(|&event| event < first);
            chunk.is_whole &= present as u64 > last - first;
        }
    }
}
