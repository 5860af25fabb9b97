//! The writer thread: takes messages off a lane's queue and appends rows to its files.

mod built_in;
mod carried;
mod json;
mod members;
mod opening;
mod overlay;
mod plan;
mod rows;
mod segments;
mod vitals;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::flight::{self, Gauge};
use crate::lane::Lane;
use crate::message::Message;
use crate::os::{self, WarnOnce};
use crate::settings::Mode;
use crate::ticker;
pub use members::{hex, request_hash};
pub use opening::FORMAT;
use opening::Opening;
pub use overlay::{declare_compiled_away, declare_overlay};
use rows::Rows;
use segments::Segments;
pub use vitals::PAUSE_FILE;
use vitals::Vitals;

/// With a poller's pause, this keeps a complete span's way to the file under 50 ms.
const PAUSE: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Places are given back in batches, since each return costs the engine a cache miss.
const BATCH: u64 = 256;

struct Writer<'a> {
    lane: &'a Lane,
    opening: Opening<'a>,
    rows: Rows<'a>,
    segments: Segments,
    vitals: Vitals<'a>,
    record: Vec<u64>,
    retry_warning: WarnOnce,
}

pub(crate) fn run(lane: &Lane, opened_ns: u64) {
    let settings = &lane.core.settings;
    ticker::check_counter();
    lane.queue.touch();
    let mut opening = Opening::new(lane, opened_ns);
    let stem = format!("prefill-r{}-p{}", lane.placement.rank, std::process::id());
    // Containers reuse process ids, and may share /dev/shm.
    let name = format!("{stem}-{:x}.flight", opening.unix_ns);
    if let Some(flight) = flight::create(settings, &name, |path| opening.row_for_flight(path)) {
        opening.flight = Some(flight.path.clone());
        lane.flight.get_or_init(|| Arc::new(flight));
    }
    let cap = (settings.mode == Mode::Serve).then_some(settings.max_bytes);
    let mut writer = Writer {
        lane,
        opening,
        rows: Rows::new(lane),
        segments: Segments::new(&settings.dir, stem, cap),
        vitals: Vitals::new(lane),
        record: Vec::new(),
        retry_warning: WarnOnce::new(),
    };
    if let Err(error) = writer.write_until_stopped() {
        lane.fail_writing(settings.unusable_dir(&error));
    }
    if let Some(flight) = lane.flight.get() {
        let _ = std::fs::remove_file(&flight.path);
    }
    lane.writer.finish();
}

impl Writer<'_> {
    fn write_until_stopped(&mut self) -> io::Result<()> {
        let lane = self.lane;
        loop {
            let is_last = lane.is_stopped();
            lane.writer.pass(|| self.pass())?;
            if is_last {
                // Spans went uncounted after a write error, so a close row would claim too much.
                if !lane.has_failed_writing() {
                    self.rows.close();
                }
                return self.append();
            }
            if lane.queue.is_empty() {
                std::thread::park_timeout(PAUSE);
            }
        }
    }

    fn pass(&mut self) -> io::Result<()> {
        let lane = self.lane;
        self.vitals.refresh(&mut self.rows);
        let (mut receiver, mut spans) = (lane.queue.receive(), 0);
        while receiver.next_into(&mut self.record) {
            let message = Message::unpack(&self.record);
            match &message {
                Message::Span { record, .. } if record.is_chunk_total => lane.chunk_room.give_back(1),
                Message::Span { .. } => spans += 1,
                _ => {}
            }
            self.rows.add(message);
            let is_due = self.rows.text.len() >= self.segments.batch_bytes();
            if spans == BATCH || is_due {
                lane.span_room.give_back(std::mem::take(&mut spans));
                receiver.release();
            }
            if is_due {
                self.append()?;
                lane.writer.made_progress();
            }
        }
        lane.span_room.give_back(spans);
        drop(receiver);
        self.rows.report_losses();
        self.rows.report_compiled_away();
        self.append()
    }

    /// In serve mode a write is tried until it works. Nothing that was accepted is lost that way,
    /// and the engine's threads shed and count whatever comes meanwhile.
    fn append(&mut self) -> io::Result<()> {
        let (lane, settings) = (self.lane, &self.lane.core.settings);
        loop {
            let is_last_try = settings.mode == Mode::Strict || lane.is_stopped();
            let header = |segment| self.rows.carried.header(&self.opening, segment);
            let outcome = self.segments.append(&self.rows.text, header);
            lane.is_retrying.store(outcome.is_err(), Relaxed);
            lane.set_gauge(Gauge::WriteFailing, outcome.is_err().into());
            match outcome {
                Ok(()) => break,
                Err(error) if is_last_try => return Err(error),
                Err(error) => self.retry_warning.warn(format_args!(
                    "rank {} counts spans as lost until it can write again (said once): {}",
                    lane.placement.rank,
                    settings.unusable_dir(&error)
                )),
            }
            std::thread::park_timeout(RETRY_PAUSE);
            self.vitals.beat(os::monotonic_ns());
        }
        self.rows.were_written();
        Ok(())
    }
}
