//! What a rank has for one CUDA context: a pool of events, and the inbox of its poller.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use smallvec::SmallVec;

use super::card::CardClock;
use super::driver::{Code, Device, Driver, Event};
use super::event_pool::{EventPool, PooledEvent};
use super::marks::{Marks, Ticket};
use super::stream::{Owner, Stream};
use crate::channel::{Channel, MAX_CHUNKS};
use crate::format::loss::Loss;
use crate::format::message::SpanRecord;
use crate::format::packing::Packed;
use crate::sys::queue::{MAX_RECORD_WORDS, Priority, Queue};
use crate::sys::worker::Worker;

/// A poller that is inside one driver call for this long is no longer waited for.
const POLLER_TIMEOUT: Duration = Duration::from_secs(1);

/// What a span holds from its start until it has been read.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) start: PooledEvent,
    pub(super) stream_id: u64,
    /// For a replay whose marks are to be read.
    pub(super) ticket: Option<Ticket>,
}

/// A span that has ended on the host, and waits for its events.
pub(super) struct PendingSpan {
    pub(super) record: SpanRecord,
    pub(super) held: Held,
    pub(super) end: PooledEvent,
    /// Its packed phase and fields.
    pub(super) body: Box<[u64]>,
}

impl PendingSpan {
    /// Reads what `Timer::submit` has packed.
    pub(super) fn unpack(words: &[u64]) -> Self {
        let mut packed = Packed(words);
        let [start, stream_id, ticket, end] = packed.words();
        let held = Held { start: PooledEvent::unpack(start), stream_id, ticket: Ticket::unpack(ticket) };
        let record = SpanRecord::unpack(packed.words());
        Self { record, held, end: PooledEvent::unpack(end), body: packed.0.into() }
    }
}

pub(super) struct Timer {
    pub(super) driver: &'static Driver,
    pub(super) context: usize,
    pub(super) context_id: u64,
    pub(super) device: Device,
    pub(super) events: EventPool,
    /// `None` unless graphs get marks.
    pub(super) marks: Option<&'static Marks>,
    pub(super) inbox: Queue,
    /// Spans that have been submitted, and not yet sent to the writer.
    pub(super) pending: AtomicU64,
    /// Every span that was submitted before this time has been sent to the writer.
    pub(super) sent_up_to_ns: AtomicU64,
    pub(super) poller: Worker,
    pub(super) card: CardClock,
    is_stopping: AtomicBool,
    /// Whether the poller destroys the events when it stops.
    pub(super) frees_handles: AtomicBool,
    context_owner: OnceLock<Owner>,
}

impl Timer {
    /// `limit` is the most spans that may be open or waiting.
    pub(super) fn new(
        driver: &'static Driver,
        context: usize,
        context_id: u64,
        device: Device,
        marks: Option<&'static Marks>,
        limit: usize,
    ) -> Result<Self, Code> {
        Ok(Self {
            driver,
            context,
            context_id,
            device,
            events: EventPool::new(2 * (limit + MAX_CHUNKS)),
            marks,
            inbox: Queue::for_records(limit).map_err(|_| Code::OUT_OF_MEMORY)?,
            pending: AtomicU64::new(0),
            sent_up_to_ns: AtomicU64::new(0),
            poller: Worker::default(),
            card: CardClock::default(),
            is_stopping: AtomicBool::new(false),
            frees_handles: AtomicBool::new(false),
            context_owner: OnceLock::new(),
        })
    }

    /// Holds on to the context's owner, if the engine's stream type knows one.
    #[inline]
    pub(super) fn keep_context_alive(&self, stream: &Stream) {
        if self.context_owner.get().is_none()
            && stream.context == Some(self.context)
            && let Some(owner) = stream.context_owner()
        {
            self.context_owner.get_or_init(|| owner);
        }
    }

    /// Records an event that has one holder. `now_ns` is no later than the present.
    #[inline]
    pub(super) fn record(&self, stream: usize, now_ns: u64) -> Result<PooledEvent, Code> {
        let event = self.events.take(now_ns, || self.create_event())?;
        let recorded = self.driver.record(self.events.handle(event), stream);
        if recorded.is_err() {
            self.events.release(event);
        }
        recorded.map(|()| event)
    }

    #[cold]
    fn create_event(&self) -> Result<Event, Code> {
        let driver = self.driver;
        driver.relaxed(|| driver.in_context(self.context, || driver.create_event()))
    }

    pub(super) fn is_complete(&self, event: PooledEvent) -> Result<bool, Code> {
        self.driver.is_complete(self.events.handle(event))
    }

    pub(super) fn release(&self, held: Held) {
        self.events.release(held.start);
        if let Some((marks, ticket)) = self.marks.zip(held.ticket) {
            marks.release(ticket);
        }
    }

    /// A primary context that was reset comes back at the same address, and using an event of its
    /// earlier life crashes the driver. Its id tells the two apart.
    #[inline]
    pub(super) fn check_context(&self) -> Result<(), Code> {
        match self.driver.context_id(self.context) {
            Ok(id) if id == self.context_id => Ok(()),
            Ok(_) | Err(Code::INVALID_CONTEXT) => Err(Code::CONTEXT_DESTROYED),
            Err(code) => Err(code),
        }
    }

    /// Hands a span to the poller. Both its events have been recorded.
    pub(super) fn submit(
        &self,
        channel: &Channel,
        record: &SpanRecord,
        body: &[u64],
        held: Held,
        end: PooledEvent,
    ) -> Result<(), Loss> {
        let head = [held.start.pack(), held.stream_id, Ticket::pack(held.ticket), end.pack()];
        let mut words = SmallVec::<[u64; 64]>::from_slice(&head);
        words.extend_from_slice(&record.pack());
        words.extend_from_slice(body);
        self.pending.fetch_add(1, SeqCst);
        let mut is_submitted = self.inbox.push(&words, Priority::High);
        if !is_submitted && channel.may_wait() && self.await_poller() {
            is_submitted = self.inbox.push(&words, Priority::High);
        }
        if is_submitted {
            return Ok(());
        }
        self.pending.fetch_sub(1, SeqCst);
        Err(if words.len() >= MAX_RECORD_WORDS { Loss::TooLarge } else { Loss::QueueFull })
    }

    /// Waits for one pass of the poller. False if it is stuck.
    pub(super) fn await_poller(&self) -> bool {
        self.poller.await_pass(POLLER_TIMEOUT, || false)
    }

    pub(super) fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.poller.wake();
        self.card.reader.wake();
    }

    #[inline]
    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // At exit the driver may be half gone, and releasing the context could crash.
        if !self.frees_handles.load(SeqCst) {
            std::mem::forget(self.context_owner.take());
        }
    }
}
