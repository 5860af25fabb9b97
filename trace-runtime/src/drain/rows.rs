//! The row format, and the accounting that `trace.gap` and `trace.close` report.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use super::json::{self, Object};
use super::members::Roster;
use super::{overlay, plan};
use crate::fields::Fields;
use crate::lane::Lane;
use crate::message::{CudaTime, Loss, Message, SpanRecord, Timing};
use crate::names::is_reserved_phase;
use crate::os::{self, monotonic_ns};

/// The version of the row format.
pub const FORMAT: u32 = 1;

const SECOND_NS: u64 = 1_000_000_000;

struct Gap {
    step: Option<u64>,
    loss: Loss,
    spans: u64,
}

struct PublishedClock {
    error_ns: u64,
    at_ns: u64,
}

pub(super) struct Rows<'a> {
    /// Whole lines that are ready for the file.
    pub(super) text: Vec<u8>,
    lane: &'a Lane,
    roster: Roster,
    written: u64,
    lost: u64,
    skipped: u64,
    /// Losses in a row that share a step and a reason become one `trace.gap`.
    gap: Option<Gap>,
    next_drop_report_ns: u64,
    skipped_phases: HashSet<String>,
    compiled_away: usize,
    clocks: HashMap<i32, PublishedClock>,
}

impl<'a> Rows<'a> {
    pub(super) fn open(lane: &'a Lane, opened_ns: u64) -> Self {
        let mut rows = Self {
            text: Vec::new(),
            lane,
            roster: Roster::default(),
            written: 0,
            lost: 0,
            skipped: 0,
            gap: None,
            next_drop_report_ns: 0,
            skipped_phases: HashSet::new(),
            compiled_away: 0,
            clocks: HashMap::new(),
        };
        let unix_now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let unix_ns = (unix_now.as_nanos() as u64).saturating_sub(monotonic_ns() - opened_ns);
        rows.row("trace.open", |row| {
            row.put("format", FORMAT).put("run", &lane.core.settings.run);
            row.put("pid", std::process::id()).put("host", os::host_name());
            row.put("unix_ns", unix_ns).put("host_start_ns", opened_ns);
            row.put_if("world_size", lane.placement.world_size).put("sample", 1);
            if !lane.placement.groups.is_empty() {
                row.object("groups", |groups| {
                    lane.placement.groups.iter().for_each(|(name, position)| _ = groups.put(name, position));
                });
            }
            if let Some(overlay) = overlay::current() {
                row.put("overlay", &overlay.hash);
                row.array("probes", &overlay.probes, |text, phase| json::string(text, phase));
            }
        });
        rows
    }

    fn row(&mut self, phase: &str, fill: impl FnOnce(&mut Object<'_>)) {
        Object::write(&mut self.text, |row| {
            row.put("phase", phase).put("rank", self.lane.placement.rank);
            fill(row);
        });
        self.text.push(b'\n');
    }

    /// A row with the user's phase and fields.
    fn user_row(&mut self, fields: &Fields, is_ours: bool, fill: impl FnOnce(&mut Object<'_>)) {
        let fill = |row: &mut Object<'_>| {
            fill(row);
            fields.for_each(|name, value| _ = row.put(name, value));
        };
        // A phase computed at run time escapes the macros' check.
        match fields.phase() {
            phase if is_reserved_phase(phase) && !is_ours => self.row(&format!("user.{phase}"), fill),
            phase => self.row(phase, fill),
        }
    }

    pub(super) fn add(&mut self, message: Message) {
        match message {
            Message::Span(span, Timing::Host) => self.span(&span, None),
            Message::Span(span, Timing::Cuda(time)) => self.span(&span, Some(&time)),
            Message::Span(span, Timing::Captured) => self.skip(&span),
            Message::Span(span, Timing::Lost(loss)) => self.lose(span.step, loss, 1),
            Message::Note { step, parent, fields } => self.user_row(&fields, false, |row| {
                row.put_if("step", step).put_if("parent", parent);
                if fields.phase() == plan::PHASE {
                    plan::add_flags(row, &fields);
                }
            }),
            Message::ChunkBegin { step, start_ns, members, fields } => {
                let (mut roster, settings) = (std::mem::take(&mut self.roster), &self.lane.core.settings);
                self.user_row(&fields, true, |row| {
                    row.put("step", step).put("host_start_ns", start_ns);
                    roster.write(row, settings, &members);
                });
                self.roster = roster;
            }
            Message::ChunkEnd { step, end_ns, spans, pending, dropped } => {
                self.row("chunk.end", |row| {
                    row.put("step", step).put("host_end_ns", end_ns);
                    row.put("spans", spans).put("pending_events", pending);
                });
                self.lose(Some(step), self.cause_of_drops(), dropped);
            }
        }
    }

    fn span(&mut self, span: &SpanRecord, cuda: Option<&CudaTime>) {
        if let Some(time) = cuda {
            self.publish_clock(time);
        }
        self.written += 1;
        self.user_row(&span.fields, span.is_chunk_total, |row| {
            row.put_if("step", span.step).put("event", span.event).put_if("parent", span.parent);
            row.put("thread", span.thread).put("host_start_ns", span.start_ns);
            row.put("wall_ms", (span.end_ns - span.start_ns) as f64 / 1e6);
            if let Some(time) = cuda {
                row.float("cuda_ms", time.ms);
                row.put("cuda_start_ns", time.start_ns).put("stream", time.stream);
                row.put_if("pt_device", Some(time.device.ordinal).filter(|&ordinal| ordinal != 0));
            }
            row.put_if("failed", span.failed.then_some(true));
        });
    }

    /// Keeps the device's latest `trace.clock` true for this span: widened at once, narrowed rarely.
    fn publish_clock(&mut self, time: &CudaTime) {
        let holds = self.clocks.get(&time.device.ordinal).is_some_and(|clock| {
            let is_slack = time.error_ns * 4 < clock.error_ns && time.start_ns > clock.at_ns + SECOND_NS / 10;
            time.error_ns <= clock.error_ns && !is_slack
        });
        if !holds {
            let error_ns = time.error_ns + time.error_ns / 2;
            self.clocks.insert(time.device.ordinal, PublishedClock { error_ns, at_ns: time.start_ns });
            self.row("trace.clock", |row| {
                row.put("device", time.device.ordinal).put("name", &time.device.name);
                row.put("host_start_ns", time.start_ns).put("error_ns", error_ns);
            });
        }
    }

    fn skip(&mut self, span: &SpanRecord) {
        self.skipped += 1;
        let phase = span.fields.phase();
        if self.skipped_phases.insert(phase.into()) {
            self.write_skip(phase, "graph_capture");
        }
    }

    pub(super) fn report_compiled_away(&mut self) {
        for phase in overlay::compiled_away_after(self.compiled_away) {
            self.compiled_away += 1;
            self.write_skip(&phase, "torch_compile");
        }
    }

    fn write_skip(&mut self, phase: &str, reason: &str) {
        self.row("trace.skip", |row| _ = row.put("probe", phase).put("reason", reason));
    }

    fn lose(&mut self, step: Option<u64>, loss: Loss, spans: u64) {
        self.lost += spans;
        match &mut self.gap {
            _ if spans == 0 => {}
            Some(gap) if (gap.step, gap.loss) == (step, loss) => gap.spans += spans,
            _ => {
                self.write_gap();
                self.gap = Some(Gap { step, loss, spans });
            }
        }
    }

    fn write_gap(&mut self) {
        if let Some(Gap { step, loss, spans }) = self.gap.take() {
            self.row("trace.gap", |row| {
                row.put_if("step", step).put("reason", loss.reason()).put("spans", spans);
            });
        }
    }

    fn cause_of_drops(&self) -> Loss {
        self.lane.fault().unwrap_or(Loss::QueueFull)
    }

    /// Writes what has been lost so far. Drops go on for ever after a fault, so they are reported
    /// once a second.
    pub(super) fn report_losses(&mut self) {
        let now = monotonic_ns();
        if now >= self.next_drop_report_ns && self.report_drops() {
            self.next_drop_report_ns = now + SECOND_NS;
        }
        self.write_gap();
    }

    fn report_drops(&mut self) -> bool {
        let spans = self.lane.dropped_spans.swap(0, Relaxed);
        let notes = self.lane.dropped_notes.swap(0, Relaxed);
        if spans + notes > 0 {
            self.lost += spans;
            let reason = self.cause_of_drops().reason();
            self.row("trace.gap", |row| {
                row.put("reason", reason)
                    .put("spans", spans)
                    .put_if("pt_notes", (notes > 0).then_some(notes));
            });
        }
        spans + notes > 0
    }

    pub(super) fn close(&mut self) {
        self.report_drops();
        let accounted = self.written + self.lost + self.skipped;
        let unfinished = self.lane.started.load(Relaxed).saturating_sub(accounted);
        self.lose(None, self.lane.fault().unwrap_or(Loss::Unfinished), unfinished);
        self.write_gap();
        let (written, lost, skipped) = (self.written, self.lost, self.skipped);
        self.row("trace.close", |row| {
            row.put("written", written)
                .put("lost", lost)
                .put_if("pt_skipped", (skipped > 0).then_some(skipped));
            row.put("pt_host_end_ns", monotonic_ns());
        });
    }
}
