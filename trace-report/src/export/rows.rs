//! The rows that an export holds.

use std::io;

use foldhash::HashMap;
use serde_json::Value;
use trace_runtime::__private::schema::{RowKind, key};

use crate::model::{Chunk, Recording, Trace};
use crate::read::reread;
use crate::row::json::Object;

/// A row that the filter keeps, with its time of day as `pt_time`.
pub(super) struct Selected<'a> {
    /// Its recording's index in the trace.
    pub(super) index: usize,
    pub(super) recording: &'a Recording,
    pub(super) chunk: Option<&'a Chunk>,
    pub(super) phase: String,
    pub(super) kind: RowKind,
    pub(super) row: Object,
}

pub(super) fn for_each_selected<'a>(
    trace: &'a Trace,
    mut visit: impl FnMut(Selected<'a>) -> io::Result<()>,
) -> io::Result<()> {
    let filter = &trace.filter;
    for (index, recording) in trace.recordings.iter().enumerate() {
        if !filter.keeps_rank(recording.rank) {
            continue;
        }
        let by_identity: HashMap<_, _> =
            recording.chunks.iter().map(|chunk| (&*chunk.identity, chunk)).collect();
        reread::for_each_row(trace, recording, |mut row| {
            let chunk = match row.get(key::STEP).or(row.get(key::PT_STEP)).and_then(Value::as_u64) {
                Some(step) => recording.chunk(step),
                None => identity(&row).and_then(|identity| by_identity.get(&*identity).copied()),
            };
            let phase = row.get(key::PHASE).and_then(Value::as_str).unwrap_or_default().to_owned();
            let kind = RowKind::of(phase.as_bytes());
            let start_ns = row.get(key::HOST_START_NS).and_then(Value::as_u64);
            // A note has no time of its own.
            let time = start_ns.or(chunk.map(|chunk| chunk.begin_ns)).and_then(|ns| recording.time_of(ns));
            let is_selected = match chunk {
                Some(chunk) => chunk.is_selected,
                None => filter.keeps_spans_outside_chunks() && filter.window.contains(time),
            };
            if let Some(time) = time.filter(|_| kind != RowKind::ChunkEnd) {
                row.insert(key::PT_TIME.into(), format!("{time:.6}").into());
            }
            let is_kept = match kind {
                RowKind::Gap => true,
                RowKind::ChunkBegin | RowKind::ChunkEnd => is_selected,
                RowKind::Span => is_selected && !phase.is_empty() && filter.keeps_phase(&phase),
                _ => false,
            };
            if is_kept { visit(Selected { index, recording, chunk, phase, kind, row }) } else { Ok(()) }
        })?;
    }
    Ok(())
}

/// That of a flat row's chunk.
fn identity(row: &Object) -> Option<String> {
    let members: Vec<_> = serde_json::from_value(row.get(key::MEMBERS)?.clone()).ok()?;
    Some(crate::row::identity(&members)).filter(|identity| !identity.is_empty())
}
