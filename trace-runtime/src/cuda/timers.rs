//! One timer for each CUDA context that a lane has met: its event pool and its poller.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use smallvec::SmallVec;

use super::driver::{Code, Device, Driver, Event};
use super::poller;
use super::stream::{Owner, Stream};
use crate::lane::{Lane, MOST_CHUNKS};
use crate::message::{Loss, SpanRecord};
use crate::os::lock;
use crate::packing::Packed;
use crate::queue::{MOST_WORDS, Queue, Room};
use crate::registry;
use crate::worker::{Deadline, Worker};

/// A poller that is inside one driver call for this long has nothing more to give.
const POLLER_PATIENCE: Duration = Duration::from_secs(1);
/// Stream ids are never reused, so an engine that keeps making streams would grow the table.
const REMEMBERED_STREAMS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct EventPair {
    pub(super) start: Event,
    pub(super) end: Event,
}

pub(super) struct Submitted {
    pub(super) record: SpanRecord,
    pub(super) pair: EventPair,
    pub(super) stream_id: u64,
    /// Its packed phase and fields.
    pub(super) body: Box<[u64]>,
}

impl Submitted {
    pub(super) fn unpack(words: &[u64]) -> Self {
        let mut packed = Packed(words);
        let [start, end, stream_id] = packed.words();
        let pair = EventPair { start: Event(start as _), end: Event(end as _) };
        Self { record: SpanRecord::unpack(packed.words()), pair, stream_id, body: packed.0.into() }
    }
}

pub(super) struct Timer {
    pub(super) driver: &'static Driver,
    pub(super) context: usize,
    pub(super) context_id: u64,
    pub(super) device: Device,
    pub(super) pool: ArrayQueue<EventPair>,
    pub(super) inbox: Queue,
    pub(super) pending: AtomicU64,
    /// Every span submitted before this time has been handed to the writer.
    pub(super) settled_ns: AtomicU64,
    pub(super) poller: Worker,
    stopping: AtomicBool,
    pub(super) frees_handles: AtomicBool,
    context_owner: OnceLock<Owner>,
}

impl Timer {
    #[inline]
    pub(super) fn take_pair(&self) -> Result<EventPair, Code> {
        self.pool.pop().map_or_else(|| self.create_pair(), Ok)
    }

    #[cold]
    fn create_pair(&self) -> Result<EventPair, Code> {
        let driver = self.driver;
        let mode = driver.relax_capture_mode()?;
        let create = || Ok(EventPair { start: driver.create_event()?, end: driver.create_event()? });
        let pair = driver.in_context(self.context, create);
        driver.set_capture_mode(mode).and(pair)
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

    pub(super) fn recycle(&self, pair: EventPair) {
        // There are never more pairs than places in the lane, which is the pool's size.
        let _ = self.pool.push(pair);
    }

    /// Hands a span to the poller. Both its events have been recorded.
    pub(super) fn submit(
        &self,
        lane: &Lane,
        record: &SpanRecord,
        body: &[u64],
        pair: EventPair,
        stream_id: u64,
    ) -> Result<(), Loss> {
        let mut words =
            SmallVec::<[u64; 64]>::from_slice(&[pair.start.0 as u64, pair.end.0 as u64, stream_id]);
        words.extend_from_slice(&record.pack());
        words.extend_from_slice(body);
        let push = || self.inbox.push(&words, Room::Reserved);
        self.pending.fetch_add(1, SeqCst);
        if push() || (lane.may_wait() && self.poller.await_pass(POLLER_PATIENCE, || false) && push()) {
            return Ok(());
        }
        self.pending.fetch_sub(1, SeqCst);
        Err(if words.len() >= MOST_WORDS { Loss::TooLarge } else { Loss::QueueFull })
    }

    #[inline]
    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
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

#[derive(Default)]
struct Known {
    timers: Vec<Arc<Timer>>,
    by_stream: HashMap<u64, Arc<Timer>>,
}

#[derive(Default)]
pub(crate) struct Timers {
    /// Never held across a driver call, and never taken by a poller.
    known: Mutex<Known>,
    pub(super) was_given_stream: AtomicBool,
    pub(super) host_only_roots: AtomicU64,
}

impl Timers {
    #[inline]
    pub(super) fn timer_for(
        &self,
        lane: &Arc<Lane>,
        driver: &'static Driver,
        stream: &Stream,
        stream_id: u64,
    ) -> Result<Arc<Timer>, Code> {
        let known = lock(&self.known).by_stream.get(&stream_id).cloned();
        let timer = known.map_or_else(|| self.meet_stream(lane, driver, stream, stream_id), Ok)?;
        if timer.context_owner.get().is_none()
            && stream.context == Some(timer.context)
            && let Some(owner) = stream.context_owner()
        {
            timer.context_owner.get_or_init(|| owner);
        }
        Ok(timer)
    }

    #[cold]
    fn meet_stream(
        &self,
        lane: &Arc<Lane>,
        driver: &'static Driver,
        stream: &Stream,
        stream_id: u64,
    ) -> Result<Arc<Timer>, Code> {
        let context = driver.stream_context(stream.handle)?;
        let identify = || Ok((driver.context_id(context)?, driver.current_device()?));
        let (context_id, device) = driver.in_context(context, identify)?;
        let (mut known, limit) = (lock(&self.known), lane.core.settings.limit);
        let timer = match known.timers.iter().find(|timer| timer.context_id == context_id) {
            Some(timer) => timer.clone(),
            None => {
                let timer = Arc::new(Timer {
                    driver,
                    context,
                    context_id,
                    device,
                    pool: ArrayQueue::new(limit + MOST_CHUNKS),
                    inbox: Queue::for_spans(limit).map_err(|_| Code::OUT_OF_MEMORY)?,
                    pending: AtomicU64::new(0),
                    settled_ns: AtomicU64::new(0),
                    poller: Worker::default(),
                    stopping: AtomicBool::new(false),
                    frees_handles: AtomicBool::new(false),
                    context_owner: OnceLock::new(),
                });
                start_poller(lane, &timer);
                known.timers.push(timer.clone());
                timer
            }
        };
        if known.by_stream.len() >= REMEMBERED_STREAMS {
            known.by_stream.clear();
        }
        known.by_stream.insert(stream_id, timer.clone());
        Ok(timer)
    }

    fn all(&self) -> Vec<Arc<Timer>> {
        lock(&self.known).timers.clone()
    }

    /// Spans that have ended on the host, and whose events are not yet known to be complete.
    pub(crate) fn pending(&self) -> u64 {
        lock(&self.known).timers.iter().map(|timer| timer.pending.load(SeqCst)).sum()
    }

    /// Has every span whose events are already complete handed to the writer.
    pub(crate) fn collect_complete(&self) {
        for timer in self.all() {
            timer.poller.await_pass(POLLER_PATIENCE, || false);
        }
    }

    pub(crate) fn await_spans_ended_by(&self, ended_ns: u64, deadline: Deadline) -> bool {
        let timers = self.all();
        timers.iter().for_each(|timer| timer.poller.wake());
        let is_settled =
            |timer: &Arc<Timer>| timer.pending.load(SeqCst) == 0 || timer.settled_ns.load(SeqCst) >= ended_ns;
        deadline.wait_for(|| timers.iter().all(is_settled))
    }

    pub(crate) fn free_handles_on_stop(&self) {
        self.all().iter().for_each(|timer| timer.frees_handles.store(true, SeqCst));
    }

    pub(crate) fn stop(&self, deadline: Deadline) {
        let timers = self.all();
        for timer in &timers {
            timer.stopping.store(true, SeqCst);
            timer.poller.wake();
        }
        deadline.wait_for(|| timers.iter().all(|timer| timer.poller.is_finished()));
        *lock(&self.known) = Known::default();
    }
}

fn start_poller(lane: &Arc<Lane>, timer: &Arc<Timer>) {
    registry::close_at_exit();
    let (its_lane, its_timer) = (lane.clone(), timer.clone());
    if let Err(error) = timer.poller.start("prefill-poll", move || poller::run(&its_lane, &its_timer)) {
        lane.set_fault(Loss::DriverError, format_args!("cannot start the poller thread: {error}"));
    }
}
