//! One rank's way from the engine to its file: the bounded queue, its counts and its threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use crate::budget::Budget;
use crate::flight::{Flight, Gauge};
use crate::losses::Losses;
use crate::message::Loss;
use crate::placement::Placement;
use crate::queue::Queue;
use crate::recorder::Core;
use crate::roster::Roster;
use crate::worker::{Deadline, Worker};
use crate::{cuda, drain, os, registry};

/// The most chunks that may be open or waiting for the GPU.
pub(crate) const MOST_CHUNKS: usize = 1024;
/// The first chunk waits this long for the files, so that a crash in it is on record.
const START_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Lane {
    pub(crate) core: Arc<Core>,
    pub(crate) placement: Placement,
    generation: u32,
    pub(crate) queue: Queue,
    /// Its tickets are the spans' event numbers.
    pub(crate) span_room: Budget,
    pub(crate) chunk_room: Budget,
    pub(crate) steps: AtomicU64,
    pub(crate) roster: Mutex<Roster>,
    pub(crate) losses: Losses,
    pub(crate) flight: OnceLock<Arc<Flight>>,
    /// Once set, every new span is counted as lost for this reason.
    fault: OnceLock<Loss>,
    pub(crate) is_paused: AtomicBool,
    /// Set while serve mode waits to retry a write.
    pub(crate) is_retrying: AtomicBool,
    stopped: AtomicBool,
    write_failed: AtomicBool,
    pub(crate) writer: Worker,
    pub(crate) cuda: cuda::Timers,
}

impl Lane {
    pub(crate) fn open(core: Arc<Core>, placement: Placement) -> io::Result<Arc<Self>> {
        let limit = core.settings.limit;
        let lane = Arc::new(Self {
            core,
            placement,
            generation: registry::generation(),
            queue: Queue::for_spans(limit)?,
            span_room: Budget::new(limit),
            chunk_room: Budget::new(MOST_CHUNKS),
            steps: AtomicU64::new(0),
            roster: Mutex::default(),
            losses: Losses::default(),
            flight: OnceLock::new(),
            fault: OnceLock::new(),
            is_paused: AtomicBool::new(false),
            is_retrying: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            write_failed: AtomicBool::new(false),
            writer: Worker::default(),
            cuda: cuda::Timers::default(),
        });
        let (drained, opened_ns, is_ready) = (lane.clone(), os::monotonic_ns(), lane.writer.request_pass());
        lane.writer.start("prefill-write", move || drain::run(&drained, opened_ns))?;
        Deadline::after(START_WAIT).wait_for(is_ready);
        Ok(lane)
    }

    /// Whether this is the parent's lane, seen from a forked child.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != registry::generation()
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub(crate) fn has_failed_writing(&self) -> bool {
        self.write_failed.load(SeqCst)
    }

    pub(crate) fn fail_writing(&self, cause: impl fmt::Display) {
        if !self.write_failed.swap(true, SeqCst) {
            os::warn(format_args!("rank {} stopped recording: {cause}", self.placement.rank));
        }
        self.stop();
    }

    #[inline]
    pub(crate) fn fault(&self) -> Option<Loss> {
        self.fault.get().copied()
    }

    pub(crate) fn set_fault(&self, loss: Loss, cause: impl fmt::Display) {
        if self.fault.set(loss).is_ok() {
            os::warn(format_args!(
                "rank {} stopped recording, and counts further spans as lost: {cause}",
                self.placement.rank
            ));
        }
    }

    /// Why something that got no room just now is lost.
    pub(crate) fn cause_of_drops(&self) -> Loss {
        self.fault().unwrap_or(if self.is_retrying.load(Relaxed) {
            Loss::WriteError
        } else {
            Loss::QueueFull
        })
    }

    pub(crate) fn set_gauge(&self, gauge: Gauge, value: u64) {
        if let Some(flight) = self.flight.get() {
            flight.set(gauge, value);
        }
    }

    pub(crate) fn add_to_gauge(&self, gauge: Gauge, count: u64) -> u64 {
        self.flight.get().map_or(0, |flight| flight.add(gauge, count))
    }

    /// Whether every span that had ended by `ended_ns` was written in time.
    pub(crate) fn flush(&self, ended_ns: u64, deadline: Deadline) -> bool {
        let settled = self.cuda.await_spans_ended_by(ended_ns, deadline);
        deadline.wait_for(self.writer.request_pass()) && settled && !self.has_failed_writing()
    }

    /// Lets the writer make its last pass.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.set_gauge(Gauge::Closed, 1);
        self.writer.wake();
    }
}
