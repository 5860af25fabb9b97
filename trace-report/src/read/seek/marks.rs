//! How far a recording had got at some place in its files.

use std::sync::Mutex;

use crate::model::control::Open;
use crate::model::names::Interner;
use crate::row::{Body, parse};
use crate::source::lines;

/// A few whole lines. Rows come late but never early, so the highest step and time among them are the nearest.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    /// Offsets in all the recording's files, laid end to end.
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) step: Option<u64>,
    pub(super) unix_ns: u64,
}

/// What some lines say.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) step: Option<u64>,
    pub(super) unix_ns: Option<u64>,
    pub(super) has_requests: bool,
    /// Whether a row is of another rank, or starts another segment.
    pub(super) has_foreign_rows: bool,
}

impl Reading {
    /// `text` has whole lines of the recording that `open` starts, without that row.
    pub(super) fn of(text: &[u8], open: &Open) -> Self {
        let names = Mutex::default();
        let mut interner = Interner::new(&names);
        let mut reading = Self::default();
        let mut latest_ns = 0;
        for row in lines(text).filter_map(|line| parse(line, &mut interner).ok()?) {
            reading.has_foreign_rows |= row.rank != open.written_rank() || matches!(row.body, Body::Open(_));
            reading.has_requests |= matches!(row.body, Body::Request(_));
            let (step, host_ns) = match &row.body {
                Body::Begin { .. } | Body::Span(..) => (row.step, row.body.host_start_ns()),
                Body::Evidence(evidence) => {
                    (row.step, evidence.unsampled.as_ref().map_or(0, |chunk| chunk.host_start_ns))
                }
                Body::Request(request) => (None, request.host_start_ns),
                // A segment repeats such rows from long before.
                _ => (None, 0),
            };
            reading.step = reading.step.max(step);
            latest_ns = latest_ns.max(host_ns);
        }
        let since_open_ns = latest_ns.saturating_sub(open.host_start_ns);
        reading.unix_ns = (latest_ns > 0).then(|| open.unix_ns.saturating_add(since_open_ns));
        reading
    }
}

/// Without the part of a line at the end.
pub(super) fn whole_lines(text: &[u8]) -> &[u8] {
    &text[..memchr::memrchr(b'\n', text).map_or(0, |newline| newline + 1)]
}

pub(super) fn after_first_line(text: &[u8]) -> &[u8] {
    &text[memchr::memchr(b'\n', text).map_or(text.len(), |newline| newline + 1)..]
}
