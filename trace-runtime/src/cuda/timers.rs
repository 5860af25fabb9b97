//! One timer for each CUDA context that a lane has met: its event pool and its poller.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use super::driver::{Code, Driver, Event};
use super::poller;
use super::stream::{Owner, Stream};
use crate::lane::Lane;
use crate::message::{Device, Loss, SpanRecord};
use crate::os::lock;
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
}

pub(super) struct Timer {
    pub(super) driver: &'static Driver,
    pub(super) context: usize,
    pub(super) context_id: u64,
    pub(super) device: Arc<Device>,
    pub(super) pool: ArrayQueue<EventPair>,
    pub(super) inbox: ArrayQueue<Submitted>,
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

    pub(super) fn recycle(&self, pair: EventPair) {
        // There are never more pairs than places in the lane, which is the pool's size.
        let _ = self.pool.push(pair);
    }

    #[inline]
    pub(super) fn submit(&self, record: SpanRecord, pair: EventPair, stream_id: u64) {
        self.pending.fetch_add(1, SeqCst);
        let sent = self.inbox.push(Submitted { record, pair, stream_id }).is_ok();
        debug_assert!(sent, "the inbox holds both budgets");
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
        let identify = || Ok((driver.current_context_id()?, driver.current_device()?));
        let (context_id, device) = driver.in_context(context, identify)?;
        let mut known = lock(&self.known);
        let timer = match known.timers.iter().find(|timer| timer.context_id == context_id) {
            Some(timer) => timer.clone(),
            None => {
                let timer = Arc::new(Timer {
                    driver,
                    context,
                    context_id,
                    device: Arc::new(device),
                    pool: ArrayQueue::new(lane.queue.capacity()),
                    inbox: ArrayQueue::new(lane.queue.capacity()),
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
            timer.poller.await_pass(POLLER_PATIENCE);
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
