//! Checks that nothing which bears on a window lies in what was skipped.

use super::Margin;
use super::requests::{Requests, overlap};
use crate::error::ReadError;
use crate::model::filter::Filter;
use crate::model::{Chunk, Recording};
use crate::read::long::Spool;

pub(in crate::read) fn is_enough(
    recordings: &[Recording],
    filter: &Filter,
    margin: Margin,
    spool: Option<&mut Spool>,
) -> Result<bool, ReadError> {
    if !recordings.iter().all(|recording| has_whole_chunks(recording) && has_long_spans(recording, filter)) {
        return Ok(false);
    }
    Ok(Requests::new(recordings, margin, spool)?.are_whole(recordings, filter))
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
