//! A rank's timers: one for each CUDA context that its spans have used.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::driver::{Code, Driver};
use super::marks::Marks;
use super::poller;
use super::stream::Stream;
use super::timer::Timer;
use crate::channel::Channel;
use crate::format::loss::Loss;
use crate::sys::thread::lock;
use crate::sys::wait::Deadline;

/// Stream ids are never reused, so an engine that keeps making streams would grow the table.
const MAX_REMEMBERED_STREAMS: usize = 4096;

#[derive(Default)]
struct Table {
    timers: Vec<Arc<Timer>>,
    by_stream: HashMap<u64, Arc<Timer>>,
}

pub(crate) struct Timers {
    pub(super) channel: Arc<Channel>,
    /// Never held across a driver call, and never taken by a poller.
    table: Mutex<Table>,
    on_new_context: fn(),
    pub(super) was_given_stream: AtomicBool,
    /// Chunks and outermost spans that have ended on the host clock.
    pub(super) host_only_roots: AtomicU64,
}

impl Timers {
    /// `on_new_context` is called before each poller starts.
    pub(crate) fn new(channel: Arc<Channel>, on_new_context: fn()) -> Self {
        Self {
            channel,
            table: Mutex::default(),
            on_new_context,
            was_given_stream: AtomicBool::new(false),
            host_only_roots: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn timer_for(
        &self,
        driver: &'static Driver,
        stream: &Stream,
        stream_id: u64,
    ) -> Result<Arc<Timer>, Code> {
        let known = lock(&self.table).by_stream.get(&stream_id).cloned();
        let timer = known.map_or_else(|| self.add_stream(driver, stream, stream_id), Ok)?;
        timer.keep_context_alive(stream);
        Ok(timer)
    }

    #[cold]
    fn add_stream(
        &self,
        driver: &'static Driver,
        stream: &Stream,
        stream_id: u64,
    ) -> Result<Arc<Timer>, Code> {
        let context = driver.stream_context(stream.handle)?;
        let identify = || Ok((driver.context_id(context)?, driver.current_device()?));
        let (context_id, device) = driver.in_context(context, identify)?;
        let settings = self.channel.settings();
        let marks = if settings.graphs {
            Marks::find_or_set_up(driver, context, context_id, stream.handle)
        } else {
            None
        };
        let mut table = lock(&self.table);
        let timer = match table.timers.iter().find(|timer| timer.context_id == context_id) {
            Some(timer) => timer.clone(),
            None => {
                let timer = Arc::new(Timer::new(driver, context, context_id, device, marks, settings.limit)?);
                self.start_poller(&timer);
                table.timers.push(timer.clone());
                timer
            }
        };
        if table.by_stream.len() >= MAX_REMEMBERED_STREAMS {
            table.by_stream.clear();
        }
        table.by_stream.insert(stream_id, timer.clone());
        Ok(timer)
    }

    fn start_poller(&self, timer: &Arc<Timer>) {
        (self.on_new_context)();
        let poll = {
            let channel = self.channel.clone();
            let timer = timer.clone();
            move || poller::run(&channel, &timer)
        };
        if let Err(error) = timer.poller.start("prefill-poll", poll) {
            self.channel
                .set_fault(Loss::DriverError, format_args!("cannot start the poller thread: {error}"));
        }
        let read_card = {
            let timer = timer.clone();
            move || timer.card.read_until(timer.device.uuid, || timer.is_stopping())
        };
        // Without it, chunks only lack their card's clock.
        let _ = timer.card.reader.start("prefill-card", read_card);
    }

    fn all(&self) -> Vec<Arc<Timer>> {
        lock(&self.table).timers.clone()
    }

    /// Spans that have ended on the host, and whose events are not yet known to be complete.
    pub(crate) fn pending(&self) -> u64 {
        lock(&self.table).timers.iter().map(|timer| timer.pending.load(SeqCst)).sum()
    }

    /// Waits while the pollers send on every span whose events are already complete.
    pub(crate) fn collect_complete(&self) {
        for timer in self.all() {
            timer.await_poller();
        }
    }

    /// Whether every span that had ended by `ended_ns` was sent to the writer in time.
    pub(crate) fn await_spans_ended_by(&self, ended_ns: u64, deadline: Deadline) -> bool {
        let timers = self.all();
        for timer in &timers {
            timer.poller.wake();
        }
        let has_sent = |timer: &Arc<Timer>| {
            timer.pending.load(SeqCst) == 0 || timer.sent_up_to_ns.load(SeqCst) >= ended_ns
        };
        deadline.wait_for(|| timers.iter().all(has_sent))
    }

    pub(crate) fn free_handles_on_stop(&self) {
        for timer in self.all() {
            timer.frees_handles.store(true, SeqCst);
        }
    }

    pub(crate) fn stop(&self, deadline: Deadline) {
        let timers = self.all();
        for timer in &timers {
            timer.stop();
        }
        deadline.wait_for(|| {
            timers.iter().all(|timer| timer.poller.is_finished() && timer.card.reader.is_finished())
        });
        *lock(&self.table) = Table::default();
    }
}
