//! What happens when a lane is full: strict mode waits for the writer or refuses, and serve mode
//! drops and counts. While writes fail, both drop and count.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::budget::Budget;
use crate::flight::Gauge;
use crate::lane::Lane;
use crate::message::{Loss, SpanRecord, Timing};
use crate::queue::{MOST_WORDS, Room};
use crate::settings::Mode;

const WRITER_PATIENCE: Duration = Duration::from_secs(2);

/// Strict mode refused a span, because unfinished spans fill the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundExceeded {
    limit: usize,
}

impl fmt::Display for BoundExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "prefill-trace: bound exceeded: {} spans are still open or waiting for the GPU; raise \
             PREFILL_TRACE_LIMIT, or set PREFILL_TRACE_MODE=serve to drop and count spans instead",
            self.limit
        )
    }
}

impl std::error::Error for BoundExceeded {}

impl Lane {
    /// Takes a span's place, and returns its event number. `None` means that it must be dropped.
    #[inline]
    pub(crate) fn admit_span(&self) -> Result<Option<u64>, BoundExceeded> {
        match self.admit(&self.span_room) {
            // Refusing a span in a destructor would turn the engine's panic into an abort.
            None if self.may_wait() && !std::thread::panicking() => {
                Err(BoundExceeded { limit: self.core.settings.limit })
            }
            event => Ok(event),
        }
    }

    /// Takes a chunk's place.
    pub(crate) fn admit_chunk(&self) -> bool {
        // A chunk that is missing whole misleads less than one with holes.
        let is_overloaded = self.core.settings.mode == Mode::Serve
            && (self.span_room.is_nearly_full() || self.queue.is_half_full());
        !is_overloaded && !self.is_retrying.load(Relaxed) && self.admit(&self.chunk_room).is_some()
    }

    pub(crate) fn may_wait(&self) -> bool {
        self.core.settings.mode == Mode::Strict
            && !self.is_stopped()
            && self.fault().is_none()
            && !self.is_retrying.load(Relaxed)
    }

    #[inline]
    fn admit(&self, room: &Budget) -> Option<u64> {
        if self.fault().is_some() {
            return None;
        }
        let Some(ticket) = room.take() else { return self.wait_for_room(room) };
        if ticket.is_halfway {
            self.writer.wake();
        }
        Some(ticket.number)
    }

    /// Has everything complete written. `None` if that frees nothing, so the rest is unfinished.
    #[cold]
    fn wait_for_room(&self, room: &Budget) -> Option<u64> {
        while self.may_wait() {
            let (returned, saw_room) = (room.returned(), Cell::new(false));
            self.cuda.collect_complete();
            self.await_writer(|| {
                saw_room.set(!room.is_nearly_full());
                saw_room.get()
            });
            if let Some(ticket) = room.take() {
                return Some(ticket.number);
            }
            // Another thread may have taken the room, which says nothing about what is unfinished.
            if !saw_room.get() && room.returned() == returned {
                break;
            }
        }
        None
    }

    fn await_writer(&self, is_enough: impl Fn() -> bool) {
        if !self.writer.await_pass(WRITER_PATIENCE, || is_enough() || self.is_retrying.load(Relaxed)) {
            self.shed_until_written(format_args!(
                "writing to {} has been stuck for two seconds; set PREFILL_TRACE_DIR to a local disk",
                self.core.settings.dir.display()
            ));
        }
    }

    /// Hands a message to the writer.
    #[inline(always)]
    pub(crate) fn send(&self, message: &[u64], room: Room) -> Result<(), Loss> {
        if self.queue.push(message, room) { Ok(()) } else { self.send_when_full(message, room) }
    }

    #[cold]
    fn send_when_full(&self, message: &[u64], room: Room) -> Result<(), Loss> {
        if message.len() >= MOST_WORDS {
            return Err(Loss::TooLarge);
        }
        self.writer.wake();
        while self.may_wait() {
            self.await_writer(|| self.queue.is_empty());
            if self.queue.push(message, room) {
                return Ok(());
            }
        }
        Err(self.cause_of_drops())
    }

    /// Hands over a span that has a place, and that is timed by the host.
    #[inline(always)]
    pub(crate) fn send_span(&self, message: &[u64], is_chunk_total: bool) {
        if let Err(loss) = self.send(message, if is_chunk_total { Room::Reserved } else { Room::Ordinary }) {
            self.lose_span(is_chunk_total, loss);
        }
    }

    /// The same for any timing. `body` is its phase and fields.
    pub(crate) fn send_timed(&self, record: &SpanRecord, timing: &Timing<'_>, body: &[u64]) {
        self.send_span(&record.message(timing, body), record.is_chunk_total);
    }

    /// Counts a span that has a place, but will never reach the writer.
    #[cold]
    fn lose_span(&self, is_chunk_total: bool, loss: Loss) {
        self.losses.add_spans(loss, 1);
        self.add_to_gauge(Gauge::Lost, 1);
        if is_chunk_total { &self.chunk_room } else { &self.span_room }.give_back(1);
    }
}
