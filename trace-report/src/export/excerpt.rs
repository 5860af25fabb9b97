//! Writes the chunks and requests that a filter selects as a trace of their own, in the recorder's own rows.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;
use serde_json::{Value, json};
use trace_runtime::__private::schema::{RowKind, key, phase};

use super::intake::Transform;
use crate::analysis::batches::batches;
use crate::analysis::requests::journey::journeys;
use crate::error::ReadError;
use crate::model::control::Identity;
use crate::model::filter::Filter;
use crate::model::{Chunk, Outcome, Recording, Trace};
use crate::read::{Wanted, read_runs, reread, selection};
use crate::row::json::Object;
use crate::source::Source;

/// What a later segment's `trace.open` says of the earlier ones.
const EARLIER_COUNTS: [&str; 3] = [key::WRITTEN, key::LOST, key::PT_REQUEST_ROWS];

/// The launches in which a filter selects something.
pub struct Selection(Vec<Trace>);

impl Selection {
    /// Reads every launch, unless `run` or the filter's window picks among them.
    pub fn read(
        source: Arc<dyn Source>,
        paths: &[PathBuf],
        run: Option<&str>,
        filter: Filter,
    ) -> Result<Self, ReadError> {
        let wanted = Wanted { run, window: filter.window, is_one: false };
        let mut traces = read_runs(source, paths, wanted, filter)?;
        let cause = traces.last().and_then(selection::why_empty);
        traces.retain(|trace| selection::why_empty(trace).is_none());
        match cause {
            Some(cause) if traces.is_empty() => Err(ReadError::EmptySelection(cause)),
            _ => Ok(Self(traces)),
        }
    }

    /// Writes it as one file, which every command reads.
    pub fn write(&self, transform: Option<Transform>, out: &mut dyn Write) -> io::Result<()> {
        let mut excerpt = Excerpt { transform, ..Excerpt::default() };
        self.0.iter().try_for_each(|trace| excerpt.write(trace, out))
    }
}

#[derive(Default)]
pub(crate) struct Excerpt {
    /// It goes into the first `trace.open`.
    pub(crate) incident: Option<Value>,
    /// The recordings that go on after the rows that were read.
    pub(crate) cut: BTreeSet<Identity>,
    pub(crate) transform: Option<Transform>,
}

/// What is kept on every rank alike.
struct Chosen<'a> {
    trace: &'a Trace,
    /// A window may end between two ranks' beginnings of one chunk.
    batches: HashSet<(Option<u32>, &'a str)>,
    /// Those that the filter keeps, and the other members of their chunks.
    requests: HashSet<String>,
}

#[derive(Default)]
struct Counts {
    written: u64,
    lost: u64,
    request_rows: u64,
}

impl Excerpt {
    pub(crate) fn write(&mut self, trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
        let chosen = Chosen::new(trace);
        for recording in trace.selected().chain(&trace.front_ends) {
            self.write_recording(&chosen, recording, out)?;
        }
        Ok(())
    }

    fn write_recording(
        &mut self,
        chosen: &Chosen<'_>,
        recording: &Recording,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let kept_steps: HashSet<_> =
            chunks(recording).filter(|chunk| chosen.has(recording, chunk)).map(|chunk| chunk.step).collect();
        // The reader takes the first chunk of segment 0 for the warm-up.
        let is_renumbered = !recording.has_expired_segments() && !kept_steps.contains(&0);
        let mut counts = Counts::default();
        reread::for_each_row(chosen.trace, recording, |mut row| {
            let kind =
                RowKind::of(row.get(key::PHASE).and_then(Value::as_str).unwrap_or_default().as_bytes());
            if !chosen.keeps(recording, &kept_steps, kind, &row) {
                return Ok(());
            }
            counts.add(kind, &row);
            if kind == RowKind::Open {
                self.mark(&mut row, is_renumbered);
            }
            if let Some(transform) = self.transform {
                transform.apply(&mut row);
            }
            write_row(row, recording, out)
        })?;

        let Some((ending, end_ns)) = self.ending(recording, kept_steps.iter().max().copied()) else {
            return Ok(());
        };
        let row = json!({
            key::PHASE: ending,
            key::RANK: recording.rank,
            key::WRITTEN: counts.written,
            key::LOST: counts.lost,
            key::PT_REQUEST_ROWS: counts.request_rows,
            key::PT_HOST_END_NS: end_ns,
        });
        write_row(row.as_object().cloned().unwrap_or_default(), recording, out)
    }

    /// The phase of its last row, and the time up to which no later chunk ran. `None` if the recording has no last
    /// row, as after a death.
    fn ending(&self, recording: &Recording, last_step: Option<u64>) -> Option<(&'static str, u64)> {
        let is_cut = self.cut.contains(&recording.open.as_ref()?.identity());
        let later = chunks(recording).filter(|chunk| Some(chunk.step) > last_step && chunk.begin_ns > 0);
        if let Some(next_ns) = later.map(|chunk| chunk.begin_ns).min() {
            return Some((phase::TRACE_CLOSE, next_ns));
        }
        match recording.outcome {
            _ if is_cut => Some((phase::TRACE_CLOSE, recording.last_host_ns)),
            _ if recording.close.is_some() => Some((phase::TRACE_CLOSE, recording.last_alive_ns)),
            Outcome::Running => {
                let idle_ns = recording.idle.as_ref().and_then(|idle| idle.pt_host_end_ns);
                Some((phase::TRACE_CLOSE, idle_ns.unwrap_or(recording.last_host_ns)))
            }
            Outcome::Stopped | Outcome::DiedAlone => Some((phase::TRACE_IDLE, recording.last_alive_ns)),
            Outcome::GaveUp { .. } | Outcome::Other => None,
        }
    }

    fn mark(&mut self, open: &mut Object, is_renumbered: bool) {
        open.retain(|name, _| !EARLIER_COUNTS.contains(&name.as_str()));
        if is_renumbered {
            let segment = open.get(key::SEGMENT).and_then(Value::as_u64).unwrap_or(0);
            open.insert(key::SEGMENT.into(), segment.saturating_add(1).into());
        }
        open.insert(key::PT_EXCERPT.into(), true.into());
        if let Some(incident) = self.incident.take() {
            open.insert(key::PT_INCIDENT.into(), incident);
        }
    }
}

impl<'a> Chosen<'a> {
    fn new(trace: &'a Trace) -> Self {
        let own = journeys(trace, &batches(trace)).into_iter().map(|journey| journey.request.request);
        let mut chosen = Self { trace, batches: HashSet::default(), requests: own.collect() };
        for recording in &trace.recordings {
            for chunk in chunks(recording).filter(|chunk| chunk.is_selected && chunk.has_prefill()) {
                chosen.batches.insert((recording.replica(), &chunk.identity));
                chosen.requests.extend(chunk.members.iter().map(|member| member.request.to_string()));
            }
        }
        chosen
    }

    fn has(&self, recording: &Recording, chunk: &Chunk) -> bool {
        chunk.is_selected || self.batches.contains(&(recording.replica(), &*chunk.identity))
    }

    fn keeps(&self, recording: &Recording, kept_steps: &HashSet<u64>, kind: RowKind, row: &Object) -> bool {
        let filter = &self.trace.filter;
        let text = |name| row.get(name).and_then(Value::as_str).unwrap_or_default();
        let number = |name| row.get(name).and_then(Value::as_u64);
        let is_in_selection = || match number(key::STEP).or(number(key::PT_STEP)) {
            Some(step) => kept_steps.contains(&step),
            None => {
                let time = number(key::HOST_START_NS).and_then(|ns| recording.time_of(ns));
                filter.keeps_spans_outside_chunks() && filter.window.contains(time)
            }
        };
        match kind {
            RowKind::Span => {
                let phase = text(key::PHASE);
                is_in_selection() && (phase == phase::CHUNK_TOTAL || filter.keeps_phase(phase))
            }
            RowKind::ChunkBegin | RowKind::ChunkEnd | RowKind::Evidence => is_in_selection(),
            RowKind::Request => self.requests.contains(text(key::REQUEST)),
            RowKind::Idle | RowKind::Busy | RowKind::Close => false,
            _ => true,
        }
    }
}

impl Counts {
    fn add(&mut self, kind: RowKind, row: &Object) {
        match kind {
            RowKind::Span if row.get(key::WALL_MS).is_some_and(Value::is_number) => self.written += 1,
            RowKind::Request => self.request_rows += 1,
            RowKind::Gap => {
                self.lost =
                    self.lost.saturating_add(row.get(key::SPANS).and_then(Value::as_u64).unwrap_or(0));
            }
            _ => {}
        }
    }
}

fn chunks(recording: &Recording) -> impl Iterator<Item = &Chunk> {
    recording.chunks.iter().chain(&recording.unsampled)
}

/// With the rank that its process wrote.
fn write_row(mut row: Object, recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    match recording.written_rank {
        Some(rank) => row.insert(key::RANK.into(), rank.into()),
        None => row.shift_remove(key::RANK),
    };
    let mut line = serde_json::to_vec(&row)?;
    line.push(b'\n');
    out.write_all(&line)
}
