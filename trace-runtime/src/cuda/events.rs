//! Records a span's two events, on the engine's thread.
//!
//! In steady state a span makes six driver calls here: a capture check, a stream id and a record
//! at its start, and a context check, a capture check and a record at its end. Everything else is
//! the poller's work.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::driver::{Code, Driver};
use super::failure::report_failure;
use super::stream::Stream;
use super::timer::{EventPair, Timer};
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
    pair: EventPair,
    stream: Stream,
    stream_id: u64,
    /// The thread that recorded the first.
    thread: u32,
}

/// False if a span is sure to be on the host clock.
#[inline]
pub(crate) fn may_use_gpu(clock: Clock, stream: Option<&Stream>) -> bool {
    !matches!((clock, stream), (Clock::Host, _) | (Clock::Auto, None))
}

impl Timers {
    pub(crate) fn start_span(&self, stream: Option<&Stream>) -> Started {
        static NO_DRIVER: WarnOnce = WarnOnce::new();
        let channel = &*self.channel;
        match (Driver::get(), stream) {
            (Ok(driver), Some(stream)) => self.start_on(driver, stream),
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

    fn start_on(&self, driver: &'static Driver, stream: &Stream) -> Started {
        static NO_CONTEXT: WarnOnce = WarnOnce::new();
        // Loading first keeps the cache line shared between the engine's threads.
        if !self.was_given_stream.load(Relaxed) {
            self.was_given_stream.store(true, Relaxed);
        }
        let attempt = || self.record_start(driver, stream);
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

    fn record_start(&self, driver: &'static Driver, stream: &Stream) -> Result<Started, Code> {
        if driver.is_capturing(stream.handle)? {
            return Ok(Started::NotRecorded(Timing::Captured));
        }
        let stream_id = driver.stream_id(stream.handle)?;
        let timer = self.timer_for(driver, stream, stream_id)?;
        if stream.is_implicit() && stream.context.is_some_and(|context| context != timer.context) {
            return Err(Code::INVALID_CONTEXT);
        }
        let pair = timer.take_pair()?;
        if let Err(code) = driver.record(pair.start, stream.handle) {
            timer.recycle(pair);
            return Err(code);
        }
        Ok(Started::Recorded(Events {
            timer,
            pair,
            stream: stream.clone(),
            stream_id,
            thread: thread_number(),
        }))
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
        let Events { timer, pair, stream_id, .. } = &events;
        let submit = || timer.submit(&self.channel, record, body, *pair, *stream_id).map_err(Timing::Lost);
        let failure = self.record_end(&events).and_then(|()| submit()).err();
        if failure.is_some() {
            timer.recycle(*pair);
        }
        failure
    }

    fn record_end(&self, events: &Events) -> Result<(), Timing<'static>> {
        let Events { timer, pair, stream, .. } = events;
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
            let is_capturing = timer.driver.is_capturing(stream.handle)?;
            if !is_capturing {
                timer.driver.record(pair.end, stream.handle)?;
            }
            Ok(!is_capturing)
        };
        let is_recorded = match record_unless_capturing() {
            // The engine switched devices inside the span, so the handle means another stream now.
            Err(Code::INVALID_CONTEXT | Code::INVALID_HANDLE) if stream.is_implicit() => {
                timer.driver.in_context(timer.context, record_unless_capturing)
            }
            is_recorded => is_recorded,
        };
        match is_recorded {
            Ok(true) => Ok(()),
            Ok(false) => Err(Timing::Captured),
            Err(code) => Err(report_failure(&self.channel, code)),
        }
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
