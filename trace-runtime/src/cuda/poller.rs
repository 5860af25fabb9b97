//! The thread that watches one context's events and hands complete spans to the writer.
//!
//! It is apart from the writer because any driver call may block. When one does, host spans, other
//! contexts and the count of what was lost are still written.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::anchor::{Anchor, Estimate};
use super::driver::Code;
use super::lost_to;
use super::progress::Progress;
use super::timers::{Submitted, Timer};
use crate::lane::Lane;
use crate::message::{CudaTime, Timing};
use crate::os::monotonic_ns;

const BUSY_PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(10);

struct Poller<'a> {
    lane: &'a Lane,
    timer: &'a Timer,
    is_bound: bool,
    anchor: Anchor,
    progress: Progress<'a>,
    /// The size of the waiting spans' fields.
    held_words: usize,
}

/// Events complete in order only within a stream, so each stream waits in its own line.
pub(super) type Lines = HashMap<u64, VecDeque<Submitted>>;

pub(super) fn run(lane: &Lane, timer: &Timer) {
    timer.inbox.touch();
    let (anchor, progress) = (Anchor::new(timer.driver), Progress::new(lane));
    let mut poller = Poller { lane, timer, is_bound: false, anchor, progress, held_words: 0 };
    let mut lines = Lines::new();
    while !timer.is_stopping() {
        timer.poller.pass(|| poller.pass(&mut lines));
        std::thread::park_timeout(if lines.is_empty() { IDLE_PAUSE } else { BUSY_PAUSE });
    }
    if timer.frees_handles.load(SeqCst) && lane.fault().is_none() {
        // If this fails, the handles went with their context.
        let _ = poller.free_handles();
    }
    timer.poller.finish();
}

impl<'a> Poller<'a> {
    fn pass(&mut self, lines: &mut Lines) {
        let began_ns = monotonic_ns();
        let has_taken_all = self.take_submitted(lines);
        // Before any driver call, since one may never return.
        self.progress.note(lines);
        if !lines.is_empty() && self.lane.fault().is_none() {
            if let Err(code) = self.check_context() {
                self.lane.set_fault(code.loss(), code);
            } else if let Err(code) = self.anchor.refresh() {
                lost_to(self.lane, code);
            }
        }
        lines.retain(|_, line| {
            while let Some(timing) = line.front().and_then(|span| self.timing(span)) {
                let span = line.pop_front().expect("it was just read");
                self.timer.recycle(span.pair);
                self.lane.send_timed(&span.record, &timing, &span.body);
                self.held_words -= span.body.len();
                self.timer.pending.fetch_sub(1, SeqCst);
                self.timer.poller.made_progress();
            }
            !line.is_empty()
        });
        self.progress.note(lines);
        if self.lane.fault().is_none() && !self.timer.is_stopping() {
            self.progress
                .note_starts(lines, |span| self.timer.driver.is_complete(span.pair.start) == Ok(true));
        }
        if has_taken_all {
            let waiting = lines.values().filter_map(|line| Some(line.front()?.record.end_ns - 1));
            self.timer.settled_ns.store(waiting.fold(began_ns, u64::min), SeqCst);
        }
    }

    /// False if some were left in the inbox, because those that wait here take too much memory.
    fn take_submitted(&mut self, lines: &mut Lines) -> bool {
        let (mut inbox, mut words) = (self.timer.inbox.receive(), Vec::new());
        while self.held_words < 2 * self.timer.inbox.size_in_words() {
            if !inbox.next_into(&mut words) {
                return true;
            }
            let span = Submitted::unpack(&words);
            self.held_words += span.body.len();
            lines.entry(span.stream_id).or_default().push_back(span);
        }
        false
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
    fn timing(&self, span: &Submitted) -> Option<Timing<'a>> {
        match self.lane.fault() {
            Some(loss) => Some(Timing::Lost(loss)),
            None if self.timer.is_stopping() => None,
            None => self.read(span).unwrap_or_else(|code| Some(lost_to(self.lane, code))),
        }
    }

    fn read(&self, span: &Submitted) -> Result<Option<Timing<'a>>, Code> {
        let (driver, pair) = (self.timer.driver, span.pair);
        if !driver.is_complete(pair.end)? || !driver.is_complete(pair.start)? {
            return Ok(None);
        }
        let ms = driver.elapsed_ms(pair.start, pair.end)?;
        let launched_ns = span.record.start_ns;
        let start = self.anchor.locate(pair.start)?;
        let start = start.unwrap_or_else(|| Estimate::between(launched_ns, monotonic_ns()));
        Ok(Some(Timing::Cuda(CudaTime {
            ms,
            // No event fires before it is recorded, so this can only bring the estimate closer.
            start_ns: start.ns.max(launched_ns),
            error_ns: start.error_ns,
            stream: span.stream_id,
            device: self.timer.device.ordinal,
            device_name: &self.timer.device.name,
        })))
    }

    /// Pending events are left alone, since destroying one has been known to hang.
    fn free_handles(&mut self) -> Result<(), Code> {
        self.check_context()?;
        let driver = self.timer.driver;
        while let Some(pair) = self.timer.pool.pop() {
            for event in [pair.start, pair.end] {
                if driver.is_complete(event)? {
                    driver.destroy_event(event)?;
                }
            }
        }
        self.anchor.free_handles()
    }
}
