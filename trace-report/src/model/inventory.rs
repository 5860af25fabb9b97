//! What is known of all of a recording's chunks and request rows, even while only some are in memory.

use std::ops::{Range, RangeInclusive};

use trace_runtime::RequestEvent;

use super::{Capture, Chunk};

#[derive(Default)]
pub(crate) struct Inventory {
    pub(crate) unsampled_chunks: usize,
    /// Those that lack their `chunk.begin` or `chunk.end` for no known reason.
    pub(crate) cut_chunks: usize,
    /// The selected ones that a kernel capture profiled, and that it held up.
    pub(crate) profiled_chunks: usize,
    pub(crate) delayed_chunks: usize,
    /// Of any chunk, sampled or not.
    pub(crate) first_step: Option<u64>,
    /// Of a chunk that has its `chunk.begin` and its `chunk.end`.
    pub(crate) first_whole_step: Option<u64>,
    /// From the first sampled chunk to the last.
    pub(crate) sampled_steps: Option<RangeInclusive<u64>>,
    pub(crate) request_rows: u64,
    /// The events that some of those have.
    pub(crate) request_events: Vec<RequestEvent>,
    /// From the first of those chunks and rows to the last, on the host's clock.
    pub(crate) work_ns: Option<RangeInclusive<u64>>,
    pub(crate) has_work_in_window: bool,
    /// Whether some are of the request that the filter follows.
    pub(crate) has_followed: bool,
    /// Where those are that wait in a temporary file.
    pub(crate) chunk_pages: Vec<Page>,
    pub(crate) request_pages: Vec<Page>,
}

/// Some chunks or request rows that were put away together.
pub(crate) struct Page {
    /// Where in the temporary file.
    pub(crate) bytes: Range<u64>,
    pub(crate) steps: RangeInclusive<u64>,
    pub(crate) unix_ns: RangeInclusive<u64>,
    pub(crate) has_selected_chunk: bool,
    /// The memory that they take to analyse, without their members.
    pub(crate) weight: u32,
    /// That of the members, which the ranks of a replica share.
    pub(crate) members_weight: u32,
}

impl Inventory {
    /// For a chunk that will not change any more.
    pub(crate) fn add_chunk(&mut self, chunk: &Chunk) {
        let lowest = |known: Option<u64>| Some(known.map_or(chunk.step, |step| step.min(chunk.step)));
        self.first_step = lowest(self.first_step);
        match chunk.capture.filter(|_| chunk.is_selected) {
            Some(Capture::Profiled) => self.profiled_chunks += 1,
            Some(Capture::Delayed) => self.delayed_chunks += 1,
            None => {}
        }
        if chunk.is_unsampled {
            self.unsampled_chunks += 1;
            return;
        }
        if chunk.has_begin_and_end() {
            self.first_whole_step = lowest(self.first_whole_step);
        }
        include(&mut self.sampled_steps, chunk.step);
        self.has_followed |= chunk.followed.is_some();
    }

    pub(crate) fn add_work(&mut self, host_ns: u64, is_in_window: bool) {
        if host_ns > 0 {
            include(&mut self.work_ns, host_ns);
        }
        self.has_work_in_window |= is_in_window;
    }
}

pub(crate) fn include(range: &mut Option<RangeInclusive<u64>>, value: u64) {
    *range =
        Some(range.take().map_or(value..=value, |known| value.min(*known.start())..=value.max(*known.end())));
}
