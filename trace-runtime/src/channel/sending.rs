//! The end of the channel that the engine's threads and the pollers have.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Channel;
use crate::flight::Gauge;
use crate::format::loss::Loss;
use crate::format::message::{ChunkEnd, SpanRecord, Timing, lost_in_graph_message};
use crate::settings::Mode;
use crate::sys::permits::Permits;
use crate::sys::queue::{MAX_RECORD_WORDS, Priority};
use crate::sys::wait::Deadline;

/// A writer that makes no progress for this long is taken to be blocked.
const WRITER_TIMEOUT: Duration = Duration::from_secs(2);

impl Channel {
    /// Sends a span that has a permit, and is no chunk's total.
    #[inline(always)]
    pub(crate) fn send_span(&self, message: &[u64]) {
        if let Err(loss) = self.send(message, Priority::Normal) {
            self.lose_admitted_span(&self.span_permits, loss);
        }
    }

    /// The same for any span whose message is yet to be put together. `body` is its phase and fields.
    pub(crate) fn send_timed_span(&self, record: &SpanRecord, timing: &Timing<'_>, body: &[u64]) {
        let message = record.message(timing, body);
        if !record.is_chunk_total {
            return self.send_span(&message);
        }
        match self.send(&message, Priority::High) {
            Ok(()) => {}
            Err(loss) if record.is_unsampled => {
                self.count_lost_note(loss);
                self.chunk_permits.release(1);
            }
            Err(loss) => self.lose_admitted_span(&self.chunk_permits, loss),
        }
    }

    /// Sends the messages of one replay's spans, which have their event numbers.
    pub(crate) fn send_spans_in_graph(&self, step: Option<u64>, messages: impl Iterator<Item = Vec<u64>>) {
        let mut dropped = 0;
        for message in messages {
            dropped += u64::from(self.send(&message, Priority::Normal).is_err());
        }
        if self.queue.is_half_full() {
            self.writer.wake();
        }
        self.send_loss_in_graph(step, self.cause_of_drops(), dropped);
    }

    /// Counts spans of a replay that cannot be read as started, and as lost.
    pub(crate) fn lose_spans_in_graph(&self, step: Option<u64>, loss: Loss, count: u64) {
        self.number_spans_in_graph(count);
        self.send_loss_in_graph(step, loss, count);
    }

    fn send_loss_in_graph(&self, step: Option<u64>, loss: Loss, count: u64) {
        if count == 0 {
            return;
        }
        self.add_to_gauge(Gauge::Lost, count);
        if self.send(&lost_in_graph_message(step, loss, count), Priority::High).is_err() {
            self.count_lost_spans(loss, count);
        }
    }

    pub(crate) fn send_note(&self, message: &[u64]) {
        if let Err(loss) = self.send(message, Priority::Normal) {
            self.count_lost_note(loss);
        }
    }

    /// It does not wake the writer, which would cost several times as much as the row.
    pub(crate) fn send_request(&self, message: &[u64]) {
        self.request_rows.fetch_add(1, SeqCst);
        match self.send(message, Priority::High) {
            Ok(()) if self.queue.is_half_full() => self.writer.wake(),
            Ok(()) => {}
            Err(loss) => self.count_lost_request_row(loss),
        }
    }

    /// The chunk must have a permit, and loses it if this fails.
    pub(crate) fn send_chunk_begin(&self, message: &[u64]) -> Result<(), Loss> {
        let sent = self.send(message, Priority::Normal);
        if sent.is_err() {
            self.chunk_permits.release(1);
        }
        sent
    }

    pub(crate) fn send_chunk_end(&self, end: &ChunkEnd) {
        match self.send(&end.pack(), Priority::High) {
            Ok(()) if self.queue.is_half_full() => self.writer.wake(),
            Ok(()) => {}
            Err(loss) => self.count_lost_spans(loss, end.dropped),
        }
    }

    /// Whether everything that has been sent was written in time.
    pub(crate) fn flush(&self, deadline: Deadline) -> bool {
        self.is_flush_requested.store(true, SeqCst);
        let is_written = self.writer.request_pass();
        // A measurement would rather hear of a write error than wait for it to pass.
        let gives_up = || self.settings.mode == Mode::Strict && self.is_write_blocked();
        deadline.wait_for(|| is_written() || gives_up());
        is_written() && !self.has_given_up_writing()
    }

    #[inline(always)]
    fn send(&self, message: &[u64], priority: Priority) -> Result<(), Loss> {
        if self.queue.push(message, priority) { Ok(()) } else { self.send_when_full(message, priority) }
    }

    #[cold]
    fn send_when_full(&self, message: &[u64], priority: Priority) -> Result<(), Loss> {
        if message.len() >= MAX_RECORD_WORDS {
            return Err(Loss::TooLarge);
        }
        self.writer.wake();
        while self.may_wait() {
            self.await_writer(|| self.queue.is_empty());
            if self.queue.push(message, priority) {
                return Ok(());
            }
        }
        Err(self.cause_of_drops())
    }

    /// Waits for one pass of the writer, or until `is_enough`.
    pub(super) fn await_writer(&self, is_enough: impl Fn() -> bool) {
        if !self.writer.await_pass(WRITER_TIMEOUT, || is_enough() || self.is_write_blocked()) {
            self.set_write_blocked(format_args!(
                "writing to {} has been stuck for two seconds; set PREFILL_TRACE_DIR to a local disk",
                self.settings.dir.display()
            ));
        }
    }

    #[cold]
    fn lose_admitted_span(&self, permits: &Permits, loss: Loss) {
        self.count_lost_spans(loss, 1);
        self.add_to_gauge(Gauge::Lost, 1);
        permits.release(1);
    }
}
