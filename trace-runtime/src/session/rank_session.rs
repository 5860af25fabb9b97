//! One rank's recording, or a front end's: it owns the channel, the writer's thread and the CUDA pollers.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::evidence::{self, Reading};
use super::recorder::RecorderState;
use super::request_ids::RequestIds;
use super::{sampler, shutdown};
use crate::channel::Channel;
use crate::cuda::Timers;
use crate::format::field::Value;
use crate::format::member::Member;
use crate::format::placement::Placement;
use crate::sys::clock::monotonic_ns;
use crate::sys::thread::lock;
use crate::sys::wait::Deadline;
use crate::writer::{self, START_TIMEOUT};

pub(crate) struct RankSession {
    pub(crate) recorder: Arc<RecorderState>,
    pub(crate) channel: Arc<Channel>,
    pub(crate) timers: Timers,
    request_ids: Mutex<RequestIds>,
    /// The latest step if it has rows, and otherwise `NO_STEP`.
    recorded_step: AtomicU64,
    unrecorded_steps: AtomicU64,
    latest_chunk_end: Mutex<Option<Reading>>,
}

const NO_STEP: u64 = u64::MAX;

impl RankSession {
    /// Starts the writer, and gives it a moment to make its files.
    pub(super) fn open(recorder: Arc<RecorderState>, placement: Placement) -> io::Result<Arc<Self>> {
        let channel = Arc::new(Channel::new(recorder.settings.clone(), placement)?);
        let has_first_pass_ended = channel.writer().request_pass();
        let write = {
            let channel = channel.clone();
            let opened_ns = monotonic_ns();
            move || writer::run(&channel, opened_ns)
        };
        channel.writer().start("prefill-write", write)?;
        // A front end has no ring to wait for, and its first request would pay for the wait.
        if channel.rank().is_some() {
            Deadline::after(START_TIMEOUT).wait_for(has_first_pass_ended);
        }
        // Exit handlers run last first, so one that is added once CUDA is up runs before the driver's own.
        let timers = Timers::new(channel.clone(), shutdown::close_at_exit);
        Ok(Arc::new(Self {
            recorder,
            channel: channel.clone(),
            timers,
            request_ids: Mutex::default(),
            recorded_step: AtomicU64::new(NO_STEP),
            unrecorded_steps: AtomicU64::new(0),
            latest_chunk_end: Mutex::default(),
        }))
    }

    /// Called as each step opens, with `None` for one that gets no rows.
    pub(crate) fn set_recorded_step(&self, step: Option<u64>) {
        self.recorded_step.store(step.unwrap_or(NO_STEP), Relaxed);
    }

    /// The latest step, if it has rows.
    pub(crate) fn recorded_step(&self) -> Option<u64> {
        Some(self.recorded_step.load(Relaxed)).filter(|&step| step != NO_STEP)
    }

    /// Counts a step that is no chunk of the trace. A reader then knows that the rank was not idle.
    pub(crate) fn count_unrecorded_step(&self) {
        self.unrecorded_steps.fetch_add(1, Relaxed);
    }

    pub(crate) fn read_counters(&self) -> Reading {
        Reading::now(self.unrecorded_steps.load(Relaxed), None)
    }

    /// Gives `add` the evidence of a chunk that ends now.
    pub(crate) fn describe_chunk(&self, start: &Reading, add: impl FnMut(&'static str, Value<'_>)) {
        let end = Reading::now(self.unrecorded_steps.load(Relaxed), Some(start));
        let previous_end = lock(&self.latest_chunk_end).replace(end.clone());
        evidence::describe(previous_end.as_ref(), start, &end, add);
    }

    /// Completes a chunk's members, and returns whether it is in a sample of this fraction.
    pub(crate) fn identify_and_sample(&self, members: &mut [Member], step: u64, fraction: f64) -> bool {
        lock(&self.request_ids).complete(members);
        sampler::is_sampled(members, step, fraction)
    }

    /// Whether every span that had ended by `ended_ns` was written in time.
    pub(super) fn flush(&self, ended_ns: u64, deadline: Deadline) -> bool {
        let is_sent = self.timers.await_spans_ended_by(ended_ns, deadline);
        let is_written = self.channel.flush(deadline);
        is_sent && is_written
    }

    /// Ends a session that turned out to be for the wrong rank or settings, and deletes its empty trace.
    pub(super) fn discard(&self) {
        self.channel.discard();
        Deadline::after(START_TIMEOUT).wait_for(|| self.channel.writer().is_finished());
    }
}
