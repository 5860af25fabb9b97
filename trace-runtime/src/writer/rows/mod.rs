//! Formats messages as rows, and accounts for every span as written, lost or skipped.

mod evidence;
mod gaps;
mod lineage;
mod members;
mod open_row;
mod plan;
mod preamble;
mod requests;
mod totals;

use std::collections::{BTreeMap, HashMap};

use crate::channel::{Channel, Omission};
use crate::flight::Gauge;
use crate::format::json::{self, Object};
use crate::format::member::Member;
use crate::format::message::{ChunkEnd, CudaTime, Message, SpanRecord, Timing};
use crate::format::overlay;
use crate::format::packing::Packed;
use crate::format::schema::{is_reserved_phase, key, phase};
use crate::sys::clock::monotonic_ns;
use gaps::Gap;
pub(super) use open_row::{Header, OpenRow, open_row_start, serve_mode_text};
use preamble::{SegmentPreamble, State};
pub(super) use totals::Totals;

/// A narrower bound on the GPU's clock is published at most this often.
const CLOCK_NARROWING_INTERVAL_NS: u64 = 100_000_000;

/// What a device's latest `trace.clock` row says.
struct PublishedClock {
    error_ns: u64,
    at_ns: u64,
}

pub(super) struct Rows<'a> {
    /// Whole lines that wait to be written.
    pub(super) text: Vec<u8>,
    pub(super) preamble: SegmentPreamble,
    channel: &'a Channel,
    /// With the rows in `text`.
    totals: Totals,
    /// Consecutive losses that share a step and a reason become one `trace.gap`.
    open_gap: Option<Gap>,
    next_drop_report_ns: u64,
    declared_skips: usize,
    clocks: HashMap<i32, PublishedClock>,
    /// The members and the `pt_capture` of the unsampled chunks whose totals are yet to come, by step.
    unsampled: BTreeMap<u64, (Vec<Member>, Option<String>)>,
}

/// The end of a `trace.idle` row. It is as long for any time, so that it can be overwritten.
pub(super) fn idle_row_ending(now_ns: u64) -> String {
    format!(",\"{}\":{now_ns:<20}}}\n", key::PT_HOST_END_NS)
}

impl<'a> Rows<'a> {
    pub(super) fn new(channel: &'a Channel) -> Self {
        Self {
            text: Vec::new(),
            preamble: SegmentPreamble::default(),
            channel,
            totals: Totals::default(),
            open_gap: None,
            next_drop_report_ns: 0,
            declared_skips: 0,
            clocks: HashMap::new(),
            unsampled: BTreeMap::new(),
        }
    }

    fn add_row(&mut self, phase: &str, fill: impl FnOnce(&mut Object<'_>)) {
        json::row(&mut self.text, phase, self.channel.rank(), fill);
    }

    /// Adds a row that later segments repeat, for as long as it holds.
    fn add_state_row(&mut self, state: State, phase: &str, fill: impl FnOnce(&mut Object<'_>)) {
        let start = self.text.len();
        self.add_row(phase, fill);
        self.preamble.set_state(state, &self.text[start..]);
    }

    #[inline(always)]
    fn add_row_with_fields(&mut self, phase: &str, fields: Packed<'_>, fill: impl FnOnce(&mut Object<'_>)) {
        json::row(&mut self.text, phase, self.channel.rank(), |row| {
            fill(row);
            fields.for_each_field(|name, value| row.field(name, value));
        });
    }

    pub(super) fn add(&mut self, message: Message<'_>) {
        match message {
            Message::Span { record, timing, phase, fields } if record.is_chunk_total => {
                self.add_chunk_total(&record, timing, phase, fields);
            }
            Message::Span { record, timing, phase, fields } => self.add_span(&record, timing, phase, fields),
            Message::Note { step, parent, phase, fields } => self.add_note(step, parent, phase, fields),
            Message::ChunkBegin { step, start_ns, members, fields } => {
                self.add_chunk_begin(step, start_ns, &members, fields);
            }
            Message::UnsampledBegin { step, members, fields } => self.hold_unsampled(step, members, fields),
            Message::ChunkEnd(end) => self.add_chunk_end(&end),
            Message::Request(packed) => self.add_request(packed),
            Message::LostInGraph { step, loss, spans } => self.add_loss_in_graph(step, loss, spans),
        }
    }

    #[inline(always)]
    fn add_span(&mut self, span: &SpanRecord, timing: Timing<'_>, phase: &str, fields: Packed<'_>) {
        match timing {
            Timing::Host => self.add_timed_span(span, None, phase, fields),
            Timing::Cuda(time) => {
                self.publish_clock(&time);
                self.add_timed_span(span, Some(&time), phase, fields);
            }
            Timing::Captured => {
                self.totals.skipped += 1;
                self.add_skip(phase, overlay::GRAPH_CAPTURE);
            }
            Timing::Lost(loss) => {
                self.channel.add_to_gauge(Gauge::Lost, 1);
                self.add_loss(span.step, loss, 1);
            }
        }
    }

    fn add_timed_span(
        &mut self,
        span: &SpanRecord,
        cuda: Option<&CudaTime<'_>>,
        phase: &str,
        fields: Packed<'_>,
    ) {
        self.totals.written += 1;
        let renamed = if span.is_chunk_total { None } else { renamed_if_reserved(phase) };
        self.add_row_with_fields(renamed.as_deref().unwrap_or(phase), fields, |row| {
            row.put_if(key::STEP, span.step).put(key::EVENT, span.event).put_if(key::PARENT, span.parent);
            row.put(key::THREAD, span.thread).put(key::HOST_START_NS, span.start_ns);
            row.milliseconds(key::WALL_MS, span.end_ns - span.start_ns);
            if let Some(time) = cuda {
                row.float(key::CUDA_MS, time.ms);
                row.put(key::CUDA_START_NS, time.start_ns).put(key::STREAM, time.stream);
                if time.device != 0 {
                    row.put(key::PT_DEVICE, time.device);
                }
            }
            if span.failed {
                row.put(key::FAILED, true);
            }
            if span.is_in_graph {
                row.put(key::PT_IN_GRAPH, true);
            }
        });
    }

    fn add_note(&mut self, step: Option<u64>, parent: Option<u64>, phase: &str, fields: Packed<'_>) {
        let renamed = renamed_if_reserved(phase);
        self.add_row_with_fields(renamed.as_deref().unwrap_or(phase), fields, |row| {
            row.put_if(key::STEP, step).put_if(key::PARENT, parent);
            if phase == phase::INDEXER_PLAN {
                plan::add_flags(row, fields);
            }
        });
    }

    fn add_chunk_begin(&mut self, step: u64, start_ns: u64, members: &[Member], fields: Packed<'_>) {
        let start = self.text.len();
        let settings = self.channel.settings();
        self.add_row_with_fields(phase::CHUNK_BEGIN, fields, |row| {
            row.put(key::STEP, step).put(key::HOST_START_NS, start_ns);
            members::write(row, settings, members);
        });
        self.preamble.add_open_chunk(step, &self.text[start..]);
    }

    fn add_chunk_end(&mut self, end: &ChunkEnd) {
        self.add_row(phase::CHUNK_END, |row| {
            row.put(key::STEP, end.step).put(key::HOST_END_NS, end.end_ns);
            row.put(key::SPANS, end.spans).put(key::PENDING_EVENTS, end.pending);
        });
        self.preamble.count_chunk_ending(Some(end.step));
        self.add_loss(Some(end.step), self.channel.cause_of_drops(), end.dropped);
    }

    /// Keeps the device's latest `trace.clock` true for this span: widened at once, narrowed rarely.
    fn publish_clock(&mut self, time: &CudaTime<'_>) {
        let still_holds = |clock: &PublishedClock| {
            let is_worth_narrowing = time.error_ns * 4 < clock.error_ns
                && time.start_ns > clock.at_ns + CLOCK_NARROWING_INTERVAL_NS;
            time.error_ns <= clock.error_ns && !is_worth_narrowing
        };
        if self.clocks.get(&time.device).is_some_and(still_holds) {
            return;
        }
        // The margin spares a new row for each slightly wider bound.
        let error_ns = time.error_ns + time.error_ns / 2;
        self.clocks.insert(time.device, PublishedClock { error_ns, at_ns: time.start_ns });
        self.add_state_row(State::Clock(time.device), phase::TRACE_CLOCK, |row| {
            row.put(key::DEVICE, time.device).put(key::NAME, time.device_name);
            row.put(key::HOST_START_NS, time.start_ns).put(key::ERROR_NS, error_ns);
        });
    }

    /// Adds a `trace.skip` for each probe that a compiler or a capture has left out since the last call.
    pub(super) fn add_declared_skips(&mut self) {
        for (phase, reason) in overlay::skipped_after(self.declared_skips) {
            self.declared_skips += 1;
            self.add_skip(&phase, reason);
        }
    }

    fn add_skip(&mut self, probe: &str, reason: &'static str) {
        let state = State::Skip { reason, probe: probe.into() };
        if self.preamble.has_room_for_new(&state) {
            self.add_state_row(state, phase::TRACE_SKIP, |row| {
                row.put(key::PROBE, probe).put(key::REASON, reason);
            });
        }
    }

    pub(super) fn add_pause(&mut self, is_paused: bool, step: u64) {
        let phase = if is_paused { phase::TRACE_PAUSE } else { phase::TRACE_RESUME };
        self.add_state_row(State::Pause, phase, |row| {
            row.put(key::STEP, step);
        });
    }

    /// Adds a `trace.idle` row, and returns its length.
    pub(super) fn add_idle(&mut self) -> usize {
        let totals = self.totals;
        let start = self.text.len();
        self.add_row(phase::TRACE_IDLE, |row| totals.write(row));
        self.text.truncate(self.text.len() - "}\n".len());
        self.text.extend_from_slice(idle_row_ending(monotonic_ns()).as_bytes());
        self.text.len() - start
    }

    /// Counts the spans that are still unfinished as lost, and adds `trace.close`.
    pub(super) fn add_close(&mut self) {
        self.add_unfinished();
        let totals = self.totals;
        self.add_row(phase::TRACE_CLOSE, |row| {
            totals.write(row);
            row.put(key::PT_HOST_END_NS, monotonic_ns());
        });
    }

    /// Brings the counts up to date, and adds the rows for any losses among them.
    pub(super) fn update_totals(&mut self) -> Totals {
        self.add_drops();
        self.close_gap();
        self.count_omitted_chunks();
        self.totals
    }

    fn count_omitted_chunks(&mut self) {
        self.totals.unsampled_chunks = self.channel.omitted_chunks(Omission::Unsampled);
        self.totals.paused_chunks = self.channel.omitted_chunks(Omission::Paused);
    }

    /// To be called once `text` is in the file.
    pub(super) fn mark_written(&mut self) {
        self.text.clear();
        self.count_omitted_chunks();
        self.preamble.mark_written(self.totals);
        self.channel.set_gauge(Gauge::Written, self.totals.written);
    }
}

/// A phase that is computed at run time escapes the macros' check.
#[inline(always)]
fn renamed_if_reserved(name: &str) -> Option<String> {
    is_reserved_phase(name).then(|| format!("{}{name}", phase::USER_PREFIX))
}
