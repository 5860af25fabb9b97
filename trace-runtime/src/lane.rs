//! One rank's way from the engine to its file: the bounded queue, its counts and its threads.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use crate::budget::Budget;
use crate::message::{Loss, Message};
use crate::placement::Placement;
use crate::recorder::Core;
use crate::settings::Mode;
use crate::worker::{Deadline, Worker};
use crate::{cuda, drain, os, registry};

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

pub(crate) struct Lane {
    pub(crate) core: Arc<Core>,
    pub(crate) placement: Placement,
    generation: u32,
    pub(crate) queue: ArrayQueue<Message>,
    pub(crate) span_room: Budget,
    /// Room for chunk rows, `chunk.total` included, and notes. They do not count against the limit.
    pub(crate) other_room: Budget,
    pub(crate) steps: AtomicU64,
    /// Spans started, which is also the next span's `event`.
    pub(crate) started: AtomicU64,
    /// Spans and notes that got no room, and that the writer has yet to report.
    pub(crate) dropped_spans: AtomicU64,
    pub(crate) dropped_notes: AtomicU64,
    /// Once set, every new span is counted as lost for this reason.
    fault: OnceLock<Loss>,
    stopped: AtomicBool,
    write_failed: AtomicBool,
    pub(crate) writer: Worker,
    pub(crate) cuda: cuda::Timers,
}

impl Lane {
    pub(crate) fn open(core: Arc<Core>, placement: Placement) -> Arc<Self> {
        let limit = core.settings.limit;
        let other_room = 1024 + limit / 4;
        let lane = Arc::new(Self {
            core,
            placement,
            generation: registry::generation(),
            queue: ArrayQueue::new(limit + other_room),
            span_room: Budget::new(limit),
            other_room: Budget::new(other_room),
            steps: AtomicU64::new(0),
            started: AtomicU64::new(0),
            dropped_spans: AtomicU64::new(0),
            dropped_notes: AtomicU64::new(0),
            fault: OnceLock::new(),
            stopped: AtomicBool::new(false),
            write_failed: AtomicBool::new(false),
            writer: Worker::default(),
            cuda: cuda::Timers::default(),
        });
        let (drained, opened_ns) = (lane.clone(), os::monotonic_ns());
        if let Err(error) = lane.writer.start("prefill-write", move || drain::run(&drained, opened_ns)) {
            lane.fail_writing(format_args!("cannot start the writer thread: {error}"));
        }
        lane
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
        self.stopped.store(true, SeqCst);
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

    /// Takes a span's place. `Ok(false)` means that the span must be dropped and counted.
    #[inline]
    pub(crate) fn admit_span(&self) -> Result<bool, BoundExceeded> {
        if self.admit(&self.span_room, 1) {
            Ok(true)
        } else if self.may_wait() && !std::thread::panicking() {
            // Refusing a span in a destructor would turn the engine's panic into an abort.
            Err(BoundExceeded { limit: self.core.settings.limit })
        } else {
            Ok(false)
        }
    }

    /// Takes places for `chunk.begin`, `chunk.total` and `chunk.end`.
    pub(crate) fn admit_chunk(&self) -> bool {
        // A chunk that is missing whole misleads less than one with holes.
        let overloaded = self.core.settings.mode == Mode::Serve && self.span_room.is_nearly_full();
        !overloaded && self.admit(&self.other_room, 3)
    }

    pub(crate) fn admit_note(&self) -> bool {
        self.admit(&self.other_room, 1)
    }

    fn may_wait(&self) -> bool {
        self.core.settings.mode == Mode::Strict && !self.is_stopped() && self.fault().is_none()
    }

    #[inline]
    fn admit(&self, room: &Budget, count: u64) -> bool {
        if self.fault().is_some() {
            return false;
        }
        let Some(in_use) = room.take(count) else { return self.wait_for_room(room, count) };
        let half = room.size() / 2;
        if in_use > half && in_use - count <= half {
            self.writer.wake();
        }
        true
    }

    /// Has everything complete written. False if that frees nothing, so the rest is unfinished.
    #[cold]
    fn wait_for_room(&self, room: &Budget, count: u64) -> bool {
        while self.may_wait() {
            let returned = room.returned();
            self.cuda.collect_complete();
            if !self.writer.await_pass(WRITER_PATIENCE) {
                self.fail_writing(format_args!(
                    "writing to {} has been stuck for two seconds; set PREFILL_TRACE_DIR to a local disk",
                    self.core.settings.dir.display()
                ));
            } else if room.take(count).is_some() {
                return true;
            } else if room.returned() == returned {
                break;
            }
        }
        false
    }

    /// Hands over a message whose place was taken before.
    #[inline]
    pub(crate) fn send(&self, message: Message) {
        let sent = self.queue.push(message).is_ok();
        debug_assert!(sent, "the queue holds both budgets");
    }

    /// Whether every span that had ended by `ended_ns` was written in time.
    pub(crate) fn flush(&self, ended_ns: u64, deadline: Deadline) -> bool {
        let settled = self.cuda.await_spans_ended_by(ended_ns, deadline);
        deadline.wait_for(self.writer.request_pass()) && settled && !self.has_failed_writing()
    }

    /// Lets the writer make its last pass.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.writer.wake();
    }
}
