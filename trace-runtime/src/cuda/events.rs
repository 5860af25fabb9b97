//! Records a span's two events, on the engine's thread.
//!
//! In steady state a span makes at most six driver calls here: a capture check, a stream id and a record
//! at its start, and a context check, a capture check and a record at its end. Everything else is
//! the poller's work.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::boundary;
use super::driver::{Code, Driver};
use super::event_pool::PooledEvent;
use super::failure::report_failure;
use super::stream::Stream;
use super::timer::{Held, Timer};
use super::timers::Timers;
use crate::format::loss::Loss;
use crate::format::message::{SpanRecord, Timing};
use crate::settings::Clock;
use crate::sys::thread::thread_number;
use crate::sys::warning::WarnOnce;

/// What came of trying to record a span's first event.
pub(crate) enum Started {
    Recorded(Events),
    /// The span gets this timing instead.
    NotRecorded(Timing<'static>),
}

pub(crate) struct Events {
    timer: Arc<Timer>,
    held: Held,
    stream: Stream,
    /// The thread that recorded the first.
    thread: u32,
}

/// What timing needs to know of a span that starts.
#[derive(Clone, Copy)]
pub(crate) struct SpanStart {
    /// Its start on the host.
    pub(crate) reached_ns: u64,
    /// Whether the marks of the graphs that it launches are to be read.
    pub(crate) is_replay: bool,
}

/// False if a span is sure to be on the host clock.
#[inline]
pub(crate) fn may_use_gpu(clock: Clock, stream: Option<&Stream>) -> bool {
    !matches!((clock, stream), (Clock::Host, _) | (Clock::Auto, None))
}

impl Timers {
    pub(crate) fn start_span(&self, stream: Option<&Stream>, span: SpanStart) -> Started {
        static NO_DRIVER: WarnOnce = WarnOnce::new();
        let channel = &*self.channel;
        match (Driver::get(), stream) {
            (Ok(driver), Some(stream)) => self.start_on(driver, stream, span),
            (Ok(_), None) => Started::NotRecorded(Timing::Host),
            (Err(why), _) if channel.settings().clock == Clock::Cuda => {
                let fix = "use `auto` or `host` to record host time";
                channel.set_fault(
                    Loss::NoDriver,
                    format_args!("PREFILL_TRACE_CLOCK is `cuda`, but {why}; {fix}"),
                );
                Started::NotRecorded(Timing::Lost(Loss::NoDriver))
            }
            (Err(why), _) => {
                NO_DRIVER.warn(format_args!("a span has a CUDA stream, but {why}; times are host-only"));
                Started::NotRecorded(Timing::Host)
            }
        }
    }

    fn start_on(&self, driver: &'static Driver, stream: &Stream, span: SpanStart) -> Started {
        static NO_CONTEXT: WarnOnce = WarnOnce::new();
        // Loading first keeps the cache line shared between the engine's threads.
        if !self.was_given_stream.load(Relaxed) {
            self.was_given_stream.store(true, Relaxed);
        }
        let attempt = || self.record_start(driver, stream, span);
        let started = match (attempt(), stream.context) {
            (Err(Code::INVALID_CONTEXT), Some(context)) => driver.in_context(context, attempt),
            (Err(Code::INVALID_CONTEXT), None) => {
                NO_CONTEXT.warn(
                    "a span names a default stream on a thread that has no CUDA context, so its time is \
                     host-only; select the device on that thread first",
                );
                Ok(Started::NotRecorded(Timing::Host))
            }
            (started, _) => started,
        };
        started.unwrap_or_else(|code| Started::NotRecorded(report_failure(&self.channel, code)))
    }

    fn record_start(
        &self,
        driver: &'static Driver,
        stream: &Stream,
        span: SpanStart,
    ) -> Result<Started, Code> {
        if driver.is_capturing(stream.handle)? {
            return Ok(Started::NotRecorded(Timing::Captured));
        }
        let stream_id = driver.stream_id(stream.handle)?;
        let timer = self.timer_for(driver, stream, stream_id)?;
        if stream.is_implicit() && stream.context.is_some_and(|context| context != timer.context) {
            return Err(Code::INVALID_CONTEXT);
        }
        let start = self.share(&timer, stream_id, span.reached_ns, false);
        let start = start.map_or_else(|| timer.record(stream.handle, span.reached_ns), Ok)?;
        let mut held = Held { start, stream_id, ticket: None };
        if let Some(marks) = timer.marks.filter(|marks| span.is_replay && marks.are_in_use()) {
            held.ticket = marks.begin_replay(stream.handle, stream_id);
            if held.ticket.is_none() {
                // The spans inside it could not even be counted, so this one stands for them.
                timer.release(held);
                return Ok(Started::NotRecorded(Timing::Lost(Loss::QueueFull)));
            }
        } else {
            boundary::leave(&timer, stream_id, start, false);
        }
        Ok(Started::Recorded(Events { timer, held, stream: stream.clone(), thread: thread_number() }))
    }

    #[inline]
    fn share(&self, timer: &Timer, stream_id: u64, reached_ns: u64, is_end: bool) -> Option<PooledEvent> {
        if self.channel.settings().share_events {
            boundary::share(timer, stream_id, reached_ns, is_end)
        } else {
            None
        }
    }

    /// Hands a span to its poller, and returns `None`. If that cannot be done, the caller must send the span
    /// itself, with the timing that is returned. `body` is its packed phase and fields.
    pub(crate) fn end_span(
        &self,
        started: Started,
        record: &SpanRecord,
        body: &[u64],
    ) -> Option<Timing<'static>> {
        let events = match started {
            Started::Recorded(events) => events,
            Started::NotRecorded(timing) => return Some(timing),
        };
        let Events { timer, held, .. } = &events;
        let submit = |end| {
            if let Err(loss) = timer.submit(&self.channel, record, body, *held, end) {
                timer.events.release(end);
                return Err(Timing::Lost(loss));
            }
            boundary::leave(timer, held.stream_id, end, true);
            Ok(())
        };
        let failure = self.record_end(&events, record.end_ns).and_then(submit).err();
        if failure.is_some() {
            timer.release(*held);
        }
        failure
    }

    fn record_end(&self, events: &Events, reached_ns: u64) -> Result<PooledEvent, Timing<'static>> {
        let Events { timer, held, stream, .. } = events;
        if let Some(loss) = self.channel.fault() {
            return Err(Timing::Lost(loss));
        }
        if timer.is_stopping() {
            return Err(Timing::Lost(Loss::Unfinished));
        }
        if stream.is_per_thread() && events.thread != thread_number() {
            return Err(Timing::Lost(Loss::ThreadChanged));
        }
        // The span's events, and perhaps its stream, went with a context that was destroyed or reset inside it.
        timer.check_context().map_err(|code| report_failure(&self.channel, code))?;
        let record_unless_capturing = || {
            if timer.driver.is_capturing(stream.handle)? {
                return Ok(None);
            }
            if let Some((marks, ticket)) = timer.marks.zip(held.ticket) {
                marks.end_replay(ticket, stream.handle);
            } else if let Some(shared) = self.share(timer, held.stream_id, reached_ns, true) {
                return Ok(Some(shared));
            }
            timer.record(stream.handle, reached_ns).map(Some)
        };
        let recorded = match record_unless_capturing() {
            // The engine switched devices inside the span, so the handle means another stream now.
            Err(Code::INVALID_CONTEXT | Code::INVALID_HANDLE) if stream.is_implicit() => {
                timer.driver.in_context(timer.context, record_unless_capturing)
            }
            recorded => recorded,
        };
        recorded.map_err(|code| report_failure(&self.channel, code))?.ok_or(Timing::Captured)
    }

    /// Tells an engine that uses CUDA, once, that host time is not GPU time. It may start CUDA late,
    /// so this checks again at ever longer intervals.
    pub(crate) fn warn_if_streams_are_missing(&self) {
        static HOST_ONLY: WarnOnce = WarnOnce::new();
        if self.channel.settings().clock == Clock::Host || self.was_given_stream.load(Relaxed) {
            return;
        }
        let calls = self.host_only_roots.fetch_add(1, Relaxed) + 1;
        let has_context = |driver: &Driver| driver.current_context().is_ok_and(|context| context != 0);
        if calls.is_power_of_two() && Driver::get().is_ok_and(has_context) {
            HOST_ONLY.warn(
                "this process uses CUDA but gave no stream, so its times are host-only and show launches, \
                 not GPU work; give the chunk a `stream`, or set PREFILL_TRACE_CLOCK=host to accept this",
            );
        }
    }
}
