//! What a new segment must repeat to be readable alone.
//!
//! A segment starts between two writes, when more rows are already waiting. So the totals and the open
//! chunks here are as of the last write.

use std::collections::BTreeMap;

use super::open_row::{Header, OpenRow};
use super::totals::Totals;
use crate::channel::MAX_CHUNKS;

/// Past this, the oldest `chunk.begin` rows are not repeated.
const MAX_CHUNK_BYTES: usize = 4 << 20;
/// Phases may be computed, so there may be no end of skipped ones.
const MAX_STATES: usize = 1024;

/// Something that a row states, and that holds until another row about it replaces it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    /// Of the device with this ordinal.
    Clock(i32),
    Pause,
    Skip {
        reason: &'static str,
        probe: String,
    },
}

struct OpenChunk {
    begin_row: Vec<u8>,
    is_written: bool,
    /// Of its `chunk.total` and its `chunk.end`, which come in either order.
    endings_left: u8,
}

#[derive(Default)]
pub(in crate::writer) struct SegmentPreamble {
    pub(in crate::writer) totals: Totals,
    /// It follows `trace.open` in every segment, where a reader finds it without reading on.
    pub(in crate::writer) engine_row: Vec<u8>,
    state_rows: BTreeMap<State, Vec<u8>>,
    /// By step.
    open_chunks: BTreeMap<u64, OpenChunk>,
}

impl SegmentPreamble {
    pub(super) fn set_state(&mut self, state: State, row: &[u8]) {
        self.state_rows.insert(state, row.into());
    }

    /// Whether no row states this yet, and another can be kept.
    pub(super) fn has_room_for_new(&self, state: &State) -> bool {
        self.state_rows.len() < MAX_STATES && !self.state_rows.contains_key(state)
    }

    pub(super) fn add_open_chunk(&mut self, step: u64, begin_row: &[u8]) {
        self.open_chunks
            .insert(step, OpenChunk { begin_row: begin_row.into(), is_written: false, endings_left: 2 });
    }

    pub(super) fn count_chunk_ending(&mut self, step: Option<u64>) {
        if let Some(chunk) = step.and_then(|step| self.open_chunks.get_mut(&step)) {
            chunk.endings_left = chunk.endings_left.saturating_sub(1);
        }
    }

    pub(super) fn mark_written(&mut self, totals: Totals) {
        self.totals = totals;
        self.open_chunks.retain(|_, chunk| chunk.endings_left > 0);
        let mut bytes = 0;
        for chunk in self.open_chunks.values_mut() {
            chunk.is_written = true;
            bytes += chunk.begin_row.len();
        }
        // A chunk whose ending was lost would stay for ever.
        while self.open_chunks.len() > MAX_CHUNKS || bytes > MAX_CHUNK_BYTES {
            bytes -= self.open_chunks.pop_first().map_or(0, |(_, chunk)| chunk.begin_row.len());
        }
    }

    /// The rows that start the segment of this number.
    pub(in crate::writer) fn header(&self, open_row: &OpenRow<'_>, segment: u64) -> Header {
        let mut header = open_row.header(segment, self.totals);
        header.text.extend(&self.engine_row);
        if segment > 0 {
            let written_chunks = self.open_chunks.values().filter(|chunk| chunk.is_written);
            let rows = self.state_rows.values().chain(written_chunks.map(|chunk| &chunk.begin_row));
            header.text.extend(rows.flatten());
        }
        header
    }
}
