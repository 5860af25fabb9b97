//! The row format, and the accounting that `trace.gap` and `trace.close` report.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::carried::{Carried, Standing};
use super::json::Object;
use super::{members, overlay, plan};
use crate::flight::Gauge;
use crate::format::schema::is_reserved_phase;
use crate::lane::Lane;
use crate::message::{ChunkEnd, CudaTime, Loss, Message, SpanRecord, Timing};
use crate::os::monotonic_ns;
use crate::packing::Packed;

const SECOND_NS: u64 = 1_000_000_000;
/// Phases may be computed, so there may be no end of them.
const MOST_STANDING_ROWS: usize = 1024;

struct Gap {
    step: Option<u64>,
    loss: Loss,
    spans: u64,
}

struct PublishedClock {
    error_ns: u64,
    at_ns: u64,
}

/// What the rows so far account for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Totals {
    written: u64,
    pub(super) lost: u64,
    skipped: u64,
    unsampled_chunks: u64,
    paused_chunks: u64,
}

impl Totals {
    pub(super) fn write(self, row: &mut Object<'_>) {
        let any = |count| Some(count).filter(|&count| count > 0u64);
        row.put("written", self.written).put("lost", self.lost).put_if("pt_skipped", any(self.skipped));
        row.put_if("pt_unsampled_chunks", any(self.unsampled_chunks));
        row.put_if("pt_paused_chunks", any(self.paused_chunks));
    }

    /// How many spans have started, and are in none of these counts.
    pub(super) fn unaccounted(self, lane: &Lane) -> u64 {
        let started = lane.span_room.taken() + lane.losses.unnumbered.load(Relaxed);
        started.saturating_sub(self.written + self.lost + self.skipped)
    }
}

pub(super) struct Rows<'a> {
    /// Whole lines that are ready for the file.
    pub(super) text: Vec<u8>,
    pub(super) carried: Carried,
    lane: &'a Lane,
    totals: Totals,
    /// Losses in a row that share a step and a reason become one `trace.gap`.
    gap: Option<Gap>,
    next_drop_report_ns: u64,
    compiled_away: usize,
    clocks: HashMap<i32, PublishedClock>,
}

#[inline(always)]
pub(super) fn write_row(text: &mut Vec<u8>, phase: &str, rank: u32, fill: impl FnOnce(&mut Object<'_>)) {
    Object::write(text, |row| fill(row.put("phase", phase).put("rank", rank)));
    text.push(b'\n');
}

/// The end of a `trace.idle` row. It is as long for any time, so that it can be overwritten.
pub(super) fn idle_ending(now_ns: u64) -> String {
    format!(",\"pt_host_end_ns\":{now_ns:<20}}}\n")
}

impl<'a> Rows<'a> {
    pub(super) fn new(lane: &'a Lane) -> Self {
        let (text, carried, totals, clocks) = Default::default();
        Self { text, carried, lane, totals, gap: None, next_drop_report_ns: 0, compiled_away: 0, clocks }
    }

    fn row(&mut self, phase: &str, fill: impl FnOnce(&mut Object<'_>)) {
        write_row(&mut self.text, phase, self.lane.rank, fill);
    }

    fn standing_row(&mut self, kind: Standing, phase: &str, fill: impl FnOnce(&mut Object<'_>)) {
        let start = self.text.len();
        self.row(phase, fill);
        self.carried.standing.insert(kind, self.text[start..].into());
    }

    /// A row with the user's phase and fields.
    #[inline(always)]
    fn user_row(
        &mut self,
        phase: &str,
        is_ours: bool,
        fields: Packed<'_>,
        fill: impl FnOnce(&mut Object<'_>),
    ) {
        // A phase computed at run time escapes the macros' check.
        let renamed = (!is_ours && is_reserved_phase(phase)).then(|| format!("user.{phase}"));
        write_row(&mut self.text, renamed.as_deref().unwrap_or(phase), self.lane.rank, |row| {
            fill(row);
            fields.for_each_field(|name, value| row.field(name, value));
        });
    }

    pub(super) fn add(&mut self, message: Message<'_>) {
        match message {
            Message::Span { record, timing, phase, fields } => {
                if record.is_chunk_total {
                    self.carried.count_ending(record.step);
                }
                match timing {
                    Timing::Host => self.span(&record, None, phase, fields),
                    Timing::Cuda(time) => self.span(&record, Some(&time), phase, fields),
                    Timing::Captured => {
                        self.totals.skipped += 1;
                        self.skip(phase, "graph_capture");
                    }
                    Timing::Lost(loss) => {
                        self.lane.add_to_gauge(Gauge::Lost, 1);
                        self.lose(record.step, loss, 1);
                    }
                }
            }
            Message::Note { step, parent, phase, fields } => self.user_row(phase, false, fields, |row| {
                row.put_if("step", step).put_if("parent", parent);
                if phase == plan::PHASE {
                    plan::add_flags(row, fields);
                }
            }),
            Message::ChunkBegin { step, start_ns, members, fields } => {
                let (start, settings) = (self.text.len(), &self.lane.core.settings);
                self.user_row("chunk.begin", true, fields, |row| {
                    members::write(row.put("step", step).put("host_start_ns", start_ns), settings, &members);
                });
                self.carried.begin(step, &self.text[start..]);
            }
            Message::ChunkEnd(ChunkEnd { step, end_ns, spans, pending, dropped }) => {
                self.row("chunk.end", |row| {
                    row.put("step", step).put("host_end_ns", end_ns);
                    row.put("spans", spans).put("pending_events", pending);
                });
                self.carried.count_ending(Some(step));
                self.lose(Some(step), self.lane.cause_of_drops(), dropped);
            }
        }
    }

    fn span(&mut self, span: &SpanRecord, cuda: Option<&CudaTime<'_>>, phase: &str, fields: Packed<'_>) {
        if let Some(time) = cuda {
            self.publish_clock(time);
        }
        self.totals.written += 1;
        self.user_row(phase, span.is_chunk_total, fields, |row| {
            row.put_if("step", span.step).put("event", span.event).put_if("parent", span.parent);
            row.put("thread", span.thread).put("host_start_ns", span.start_ns);
            row.milliseconds("wall_ms", span.end_ns - span.start_ns);
            if let Some(time) = cuda {
                row.float("cuda_ms", time.ms);
                row.put("cuda_start_ns", time.start_ns).put("stream", time.stream);
                row.put_if("pt_device", Some(time.device).filter(|&ordinal| ordinal != 0));
            }
            row.put_if("failed", span.failed.then_some(true));
        });
    }

    /// Keeps the device's latest `trace.clock` true for this span: widened at once, narrowed rarely.
    fn publish_clock(&mut self, time: &CudaTime<'_>) {
        let holds = self.clocks.get(&time.device).is_some_and(|clock| {
            let is_slack = time.error_ns * 4 < clock.error_ns && time.start_ns > clock.at_ns + SECOND_NS / 10;
            time.error_ns <= clock.error_ns && !is_slack
        });
        if !holds {
            let error_ns = time.error_ns + time.error_ns / 2;
            self.clocks.insert(time.device, PublishedClock { error_ns, at_ns: time.start_ns });
            self.standing_row(Standing::Clock(time.device), "trace.clock", |row| {
                row.put("device", time.device).put("name", time.device_name);
                row.put("host_start_ns", time.start_ns).put("error_ns", error_ns);
            });
        }
    }

    pub(super) fn report_compiled_away(&mut self) {
        for phase in overlay::compiled_away_after(self.compiled_away) {
            self.compiled_away += 1;
            self.skip(&phase, "torch_compile");
        }
    }

    fn skip(&mut self, phase: &str, reason: &str) {
        let (kind, standing) = (Standing::Skip(format!("{reason} {phase}")), &self.carried.standing);
        if standing.len() < MOST_STANDING_ROWS && !standing.contains_key(&kind) {
            self.standing_row(kind, "trace.skip", |row| _ = row.put("probe", phase).put("reason", reason));
        }
    }

    pub(super) fn pause(&mut self, is_paused: bool, step: u64) {
        let phase = if is_paused { "trace.pause" } else { "trace.resume" };
        self.standing_row(Standing::Pause, phase, |row| _ = row.put("step", step));
    }

    fn lose(&mut self, step: Option<u64>, loss: Loss, spans: u64) {
        match &mut self.gap {
            _ if spans == 0 => {}
            Some(gap) if (gap.step, gap.loss) == (step, loss) => gap.spans += spans,
            _ => {
                self.write_pending_gap();
                self.gap = Some(Gap { step, loss, spans });
            }
        }
    }

    fn write_pending_gap(&mut self) {
        if let Some(gap) = self.gap.take() {
            self.write_gap(gap, 0);
        }
    }

    fn write_gap(&mut self, Gap { step, loss, spans }: Gap, notes: u64) {
        self.totals.lost += spans;
        self.row("trace.gap", |row| {
            row.put_if("step", step).put("reason", loss.reason()).put("spans", spans);
            row.put_if("pt_notes", (notes > 0).then_some(notes));
        });
    }

    /// Writes what has been lost so far. Drops go on for ever after a fault, so they are reported
    /// once a second.
    pub(super) fn report_losses(&mut self) {
        let now = monotonic_ns();
        if now >= self.next_drop_report_ns && self.report_drops() {
            self.next_drop_report_ns = now + SECOND_NS;
        }
        self.write_pending_gap();
    }

    fn report_drops(&mut self) -> bool {
        let (lane, before) = (self.lane, self.text.len());
        lane.losses
            .take()
            .for_each(|(loss, spans, notes)| self.write_gap(Gap { step: None, loss, spans }, notes));
        self.text.len() > before
    }

    fn count_omitted_chunks(&mut self) {
        self.totals.unsampled_chunks = self.lane.losses.unsampled_chunks.load(Relaxed);
        self.totals.paused_chunks = self.lane.losses.paused_chunks.load(Relaxed);
    }

    pub(super) fn were_written(&mut self) {
        self.text.clear();
        self.count_omitted_chunks();
        self.carried.were_written(self.totals);
        self.lane.set_gauge(Gauge::Written, self.totals.written);
    }

    /// Brings the counts up to date, with the rows for any losses among them.
    pub(super) fn settle_totals(&mut self) -> Totals {
        self.report_drops();
        self.write_pending_gap();
        self.count_omitted_chunks();
        self.totals
    }

    /// Returns the row's length.
    pub(super) fn idle(&mut self) -> usize {
        let totals = self.totals;
        let start = self.text.len();
        self.row("trace.idle", |row| totals.write(row));
        self.text.truncate(self.text.len() - "}\n".len());
        self.text.extend_from_slice(idle_ending(monotonic_ns()).as_bytes());
        self.text.len() - start
    }

    pub(super) fn close(&mut self) {
        self.report_drops();
        self.write_pending_gap();
        let unfinished = self.totals.unaccounted(self.lane);
        self.lose(None, self.lane.fault().unwrap_or(Loss::Unfinished), unfinished);
        self.write_pending_gap();
        self.count_omitted_chunks();
        let totals = self.totals;
        self.row("trace.close", |row| {
            totals.write(row);
            row.put("pt_host_end_ns", monotonic_ns());
        });
    }
}
