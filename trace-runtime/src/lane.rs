//! One rank's way from the engine to its file: the bounded queue, its counts and its threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use crate::activity::Activity;
use crate::budget::Budget;
use crate::flight::{Flight, Gauge};
use crate::losses::Losses;
use crate::message::Loss;
use crate::os::WarnOnce;
use crate::placement::Placement;
use crate::queue::Queue;
use crate::recorder::Core;
use crate::roster::Roster;
use crate::settings::Mode;
use crate::worker::{Deadline, Worker};
use crate::{cuda, drain, os, registry};

/// The most chunks that may be open or waiting for the GPU.
pub(crate) const MOST_CHUNKS: usize = 1024;
/// A process waits this long for its first files, so that a crash right after is on record.
pub(crate) const START_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Lane {
    pub(crate) core: Arc<Core>,
    pub(crate) rank: u32,
    placement: Mutex<Placement>,
    generation: u32,
    pub(crate) queue: Queue,
    /// Its tickets are the spans' event numbers.
    pub(crate) span_room: Budget,
    pub(crate) chunk_room: Budget,
    pub(crate) steps: AtomicU64,
    pub(crate) activity: Activity,
    pub(crate) roster: Mutex<Roster>,
    pub(crate) losses: Losses,
    pub(crate) flight: OnceLock<Arc<Flight>>,
    /// Once set, every new span is counted as lost for this reason.
    fault: OnceLock<Loss>,
    pub(crate) is_paused: AtomicBool,
    /// Set while a write fails or hangs.
    pub(crate) is_retrying: AtomicBool,
    retry_warning: WarnOnce,
    pub(crate) is_flush_requested: AtomicBool,
    stopped: AtomicBool,
    discarded: AtomicBool,
    write_failed: AtomicBool,
    pub(crate) writer: Worker,
    pub(crate) cuda: cuda::Timers,
}

impl Lane {
    pub(crate) fn open(core: Arc<Core>, placement: Placement) -> io::Result<Arc<Self>> {
        let limit = core.settings.limit;
        let lane = Arc::new(Self {
            core,
            rank: placement.rank,
            placement: Mutex::new(placement),
            generation: registry::generation(),
            queue: Queue::for_spans(limit)?,
            span_room: Budget::new(limit),
            chunk_room: Budget::new(MOST_CHUNKS),
            steps: AtomicU64::new(0),
            activity: Activity::default(),
            roster: Mutex::default(),
            losses: Losses::default(),
            flight: OnceLock::new(),
            fault: OnceLock::new(),
            is_paused: AtomicBool::new(false),
            is_retrying: AtomicBool::new(false),
            retry_warning: WarnOnce::new(),
            is_flush_requested: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            discarded: AtomicBool::new(false),
            write_failed: AtomicBool::new(false),
            writer: Worker::default(),
            cuda: cuda::Timers::default(),
        });
        let (drained, opened_ns, is_ready) = (lane.clone(), os::monotonic_ns(), lane.writer.request_pass());
        lane.writer.start("prefill-write", move || drain::run(&drained, opened_ns))?;
        Deadline::after(START_WAIT).wait_for(is_ready);
        Ok(lane)
    }

    pub(crate) fn placement(&self) -> Placement {
        os::lock(&self.placement).clone()
    }

    /// The writer puts it in the files' first rows.
    pub(crate) fn set_placement(&self, placement: Placement) {
        *os::lock(&self.placement) = placement;
    }

    pub(crate) fn has_recorded(&self) -> bool {
        self.steps.load(SeqCst) > 0 || self.span_room.taken() > 0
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

    /// Has new work dropped and counted until the writer's next write works.
    pub(crate) fn shed_until_written(&self, cause: impl fmt::Display) {
        self.is_retrying.store(true, Relaxed);
        self.retry_warning.warn(format_args!(
            "rank {} counts spans as lost until it can write again (said once): {cause}",
            self.rank
        ));
    }

    /// Says, once, that the trace will have no end.
    pub(crate) fn fail_writing(&self, cause: impl fmt::Display) {
        if !self.write_failed.swap(true, SeqCst) {
            os::warn(format_args!("rank {} stopped recording: {cause}", self.rank));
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
                self.rank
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

    pub(crate) fn add_to_gauge(&self, gauge: Gauge, count: u64) {
        if let Some(flight) = self.flight.get() {
            flight.add(gauge, count);
        }
    }

    /// Whether every span that had ended by `ended_ns` was written in time.
    pub(crate) fn flush(&self, ended_ns: u64, deadline: Deadline) -> bool {
        let settled = self.cuda.await_spans_ended_by(ended_ns, deadline);
        self.is_flush_requested.store(true, SeqCst);
        let is_written = self.writer.request_pass();
        // A measurement would rather hear of a write error than wait for it to pass.
        let gives_up = || self.core.settings.mode == Mode::Strict && self.is_retrying.load(Relaxed);
        deadline.wait_for(|| is_written() || gives_up());
        is_written() && settled && !self.write_failed.load(SeqCst)
    }

    /// Ends a lane that turned out to be for the wrong rank or settings, and deletes its empty trace.
    pub(crate) fn discard(&self) {
        self.discarded.store(true, SeqCst);
        self.stop();
        Deadline::after(START_WAIT).wait_for(|| self.writer.is_finished());
    }

    pub(crate) fn is_discarded(&self) -> bool {
        self.discarded.load(SeqCst)
    }

    /// Lets the writer make its last pass.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.set_gauge(Gauge::Closed, 1);
        self.writer.wake();
    }
}
