//! The thread that watches one context's events and hands complete spans to the writer.
//!
//! It is apart from the writer because any driver call may block. When one does, host spans, other
//! contexts and the count of what was lost are still written.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::anchor::{Anchor, Estimate};
use super::driver::Code;
use super::failure::report_failure;
use super::marks::ReplayReader;
use super::progress::{PendingByStream, Progress};
use super::timer::{PendingSpan, Timer};
use crate::channel::Channel;
use crate::format::message::{CudaTime, Timing};
use crate::sys::clock::monotonic_ns;

const BUSY_INTERVAL: Duration = Duration::from_millis(2);
const IDLE_INTERVAL: Duration = Duration::from_millis(10);

struct Poller<'a> {
    channel: &'a Channel,
    timer: &'a Timer,
    /// Whether the timer's context is current on this thread.
    is_bound: bool,
    anchor: Anchor,
    progress: Progress<'a>,
    replays: Option<ReplayReader<'a>>,
    /// The size of the pending spans' phases and fields.
    held_words: usize,
}

/// Polls until the timer is stopped.
pub(super) fn run(channel: &Channel, timer: &Timer) {
    timer.inbox.prefault();
    let mut poller = Poller {
        channel,
        timer,
        is_bound: false,
        anchor: Anchor::new(timer.driver),
        progress: Progress::new(channel),
        replays: timer.marks.map(|marks| ReplayReader::new(channel, marks)),
        held_words: 0,
    };
    let mut pending = PendingByStream::new();
    while !timer.is_stopping() {
        timer.poller.pass(|| poller.pass(&mut pending));
        std::thread::park_timeout(if pending.is_empty() { IDLE_INTERVAL } else { BUSY_INTERVAL });
    }
    if timer.frees_handles.load(SeqCst) && channel.fault().is_none() {
        // If this fails, the handles went with their context.
        let _ = poller.free_handles();
    }
    timer.poller.finish();
}

impl<'a> Poller<'a> {
    fn pass(&mut self, pending: &mut PendingByStream) {
        let began_ns = monotonic_ns();
        let is_inbox_empty = self.read_inbox(pending);
        if !pending.is_empty() {
            self.timer.card.note_work(began_ns);
        }
        // Before any driver call, since one may never return.
        self.progress.update(pending);
        if !pending.is_empty() && self.channel.fault().is_none() {
            self.prepare_to_read_events();
        }
        self.send_complete(pending);
        self.progress.update(pending);
        if self.channel.fault().is_none() && !self.timer.is_stopping() {
            self.progress.update_starts(pending, |span| self.timer.is_complete(span.held.start) == Ok(true));
        }
        if is_inbox_empty {
            let just_before_unsent =
                pending.values().filter_map(|spans| Some(spans.front()?.record.end_ns - 1));
            self.timer.sent_up_to_ns.store(just_before_unsent.fold(began_ns, u64::min), SeqCst);
        }
    }

    /// False if some spans were left in the inbox, because those that wait here take too much memory.
    fn read_inbox(&mut self, pending: &mut PendingByStream) -> bool {
        let mut inbox = self.timer.inbox.receive();
        let mut words = Vec::new();
        while self.held_words < 2 * self.timer.inbox.capacity_in_words() {
            if !inbox.next_into(&mut words) {
                return true;
            }
            let span = PendingSpan::unpack(&words);
            self.held_words += span.body.len();
            pending.entry(span.held.stream_id).or_default().push_back(span);
        }
        false
    }

    fn prepare_to_read_events(&mut self) {
        if let Err(code) = self.check_context() {
            self.channel.set_fault(code.loss(), code);
        } else if let Err(code) = self.anchor.refresh() {
            report_failure(self.channel, code);
        }
    }

    fn send_complete(&mut self, pending: &mut PendingByStream) {
        for spans in pending.values_mut() {
            while let Some(timing) = spans.front().and_then(|span| self.timing(span)) {
                let span = spans.pop_front().expect("it was just read");
                // Before the replay's own row, so that a reader has them when it finds the chunk complete.
                if let (Some(replays), Some(ticket), Timing::Cuda(time)) =
                    (&mut self.replays, span.held.ticket, &timing)
                {
                    replays.read(&span, ticket, time);
                }
                self.timer.release(span.held);
                self.timer.events.release(span.end);
                self.send(&span, &timing);
                self.held_words -= span.body.len();
                self.timer.pending.fetch_sub(1, SeqCst);
                self.timer.poller.note_progress();
            }
        }
        pending.retain(|_, spans| !spans.is_empty());
    }

    fn send(&self, span: &PendingSpan, timing: &Timing<'_>) {
        match timing {
            Timing::Cuda(time) if span.record.is_chunk_total => {
                let mut body = span.body.to_vec();
                let end_ns = time.start_ns.saturating_add((f64::from(time.ms) * 1e6) as u64);
                self.timer.card.describe(time.start_ns..end_ns, &mut body);
                self.channel.send_timed_span(&span.record, timing, &body);
            }
            _ => self.channel.send_timed_span(&span.record, timing, &span.body),
        }
    }

    fn check_context(&mut self) -> Result<(), Code> {
        let driver = self.timer.driver;
        if !self.is_bound {
            driver.relax_capture_mode()?;
            driver.bind(self.timer.context)?;
            self.is_bound = true;
        }
        self.timer.check_context()
    }

    /// `None` while the span's events are pending.
    fn timing(&self, span: &PendingSpan) -> Option<Timing<'a>> {
        match self.channel.fault() {
            Some(loss) => Some(Timing::Lost(loss)),
            None if self.timer.is_stopping() => None,
            None => self.read(span).unwrap_or_else(|code| Some(report_failure(self.channel, code))),
        }
    }

    fn read(&self, span: &PendingSpan) -> Result<Option<Timing<'a>>, Code> {
        let Timer { driver, events, .. } = self.timer;
        if !self.timer.is_complete(span.end)? || !self.timer.is_complete(span.held.start)? {
            return Ok(None);
        }
        let ms = driver.elapsed_ms(events.handle(span.held.start), events.handle(span.end))?;
        let launched_ns = events.recorded_ns(span.held.start);
        let start = self.anchor.locate(events.handle(span.held.start))?;
        let start = start.unwrap_or_else(|| Estimate::between(launched_ns, monotonic_ns()));
        Ok(Some(Timing::Cuda(CudaTime {
            ms,
            // No event fires before it is recorded, so this can only bring the estimate closer.
            start_ns: start.ns.max(launched_ns),
            error_ns: start.error_ns,
            stream: span.held.stream_id,
            device: self.timer.device.ordinal,
            device_name: &self.timer.device.name,
        })))
    }

    /// Pending events are left alone, since destroying one has been known to hang.
    fn free_handles(&mut self) -> Result<(), Code> {
        self.check_context()?;
        let driver = self.timer.driver;
        while let Some(event) = self.timer.events.remove_free() {
            if driver.is_complete(event)? {
                driver.destroy_event(event)?;
            }
        }
        self.anchor.free_handles()
    }
}
