//! The CUDA clock, as the engine's thread meets it.
//!
//! In steady state a span makes six driver calls here: a capture check, a stream id and a record
//! at its start, and a context check, a capture check and a record at its end. Everything else is
//! the poller's work.

mod anchor;
mod driver;
mod poller;
mod progress;
mod stream;
mod timers;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::lane::Lane;
use crate::message::{Loss, SpanRecord, Timing};
use crate::os::{WarnOnce, thread_number};
use crate::settings::Clock;
use driver::{Code, Driver};
pub use stream::{AsStream, Stream};
pub(crate) use timers::Timers;
use timers::{EventPair, Timer};

pub(crate) enum Started {
    /// No event was recorded, for this reason.
    Without(Timing<'static>),
    With(Events),
}

pub(crate) struct Events {
    timer: Arc<Timer>,
    pair: EventPair,
    stream: Stream,
    stream_id: u64,
    thread: u32,
}

/// False if a span is sure to be on the host clock.
#[inline]
pub(crate) fn may_time(lane: &Lane, stream: Option<&Stream>) -> bool {
    !matches!((lane.core.settings.clock, stream), (Clock::Host, _) | (Clock::Auto, None))
}

pub(crate) fn start(lane: &Arc<Lane>, stream: Option<&Stream>) -> Started {
    static NO_DRIVER: WarnOnce = WarnOnce::new();
    static NO_CONTEXT: WarnOnce = WarnOnce::new();
    let (driver, stream) = match (Driver::get(), stream) {
        (Ok(driver), Some(stream)) => (driver, stream),
        (Ok(_), None) => return Started::Without(Timing::Host),
        (Err(why), _) if lane.core.settings.clock == Clock::Cuda => {
            let fix = "use `auto` or `host` to record host time";
            lane.set_fault(Loss::NoDriver, format_args!("PREFILL_TRACE_CLOCK is `cuda`, but {why}; {fix}"));
            return Started::Without(Timing::Lost(Loss::NoDriver));
        }
        (Err(why), _) => {
            NO_DRIVER.warn(format_args!("a span has a CUDA stream, but {why}; times are host-only"));
            return Started::Without(Timing::Host);
        }
    };
    if !lane.cuda.was_given_stream.load(Relaxed) {
        lane.cuda.was_given_stream.store(true, Relaxed);
    }
    let attempt = || record_start(lane, driver, stream);
    let started = match (attempt(), stream.context) {
        (Err(Code::INVALID_CONTEXT), Some(context)) => driver.in_context(context, attempt),
        (Err(Code::INVALID_CONTEXT), None) => {
            NO_CONTEXT.warn(
                "a span names a default stream on a thread that has no CUDA context, so its time is \
                 host-only; select the device on that thread first",
            );
            Ok(Started::Without(Timing::Host))
        }
        (started, _) => started,
    };
    started.unwrap_or_else(|code| Started::Without(lost_to(lane, code)))
}

fn record_start(lane: &Arc<Lane>, driver: &'static Driver, stream: &Stream) -> Result<Started, Code> {
    if driver.is_capturing(stream.handle)? {
        return Ok(Started::Without(Timing::Captured));
    }
    let stream_id = driver.stream_id(stream.handle)?;
    let timer = lane.cuda.timer_for(lane, driver, stream, stream_id)?;
    if stream.is_implicit() && stream.context.is_some_and(|context| context != timer.context) {
        return Err(Code::INVALID_CONTEXT);
    }
    let pair = timer.take_pair()?;
    driver.record(pair.start, stream.handle).inspect_err(|_| timer.recycle(pair))?;
    Ok(Started::With(Events { timer, pair, stream: stream.clone(), stream_id, thread: thread_number() }))
}

/// Ends a span with this packed phase and fields. `None` if its poller has it from here on.
pub(crate) fn end(
    lane: &Lane,
    started: Started,
    record: &SpanRecord,
    body: &[u64],
) -> Option<Timing<'static>> {
    let events = match started {
        Started::Without(timing) => return Some(timing),
        Started::With(events) => events,
    };
    let Events { timer, pair, stream_id, .. } = &events;
    let submit = |()| timer.submit(lane, record, body, *pair, *stream_id).map_err(Timing::Lost);
    record_end(lane, &events).and_then(submit).inspect_err(|_| timer.recycle(*pair)).err()
}

fn record_end(lane: &Lane, events: &Events) -> Result<(), Timing<'static>> {
    let Events { timer, pair, stream, .. } = events;
    if let Some(loss) = lane.fault().or(timer.is_stopping().then_some(Loss::Unfinished)) {
        return Err(Timing::Lost(loss));
    }
    if stream.is_per_thread() && events.thread != thread_number() {
        return Err(Timing::Lost(Loss::ThreadChanged));
    }
    // The span's events, and perhaps its stream, went with a context that was destroyed or reset inside it.
    timer.check_context().map_err(|code| lost_to(lane, code))?;
    let attempt = || match timer.driver.is_capturing(stream.handle)? {
        true => Ok(Err(Timing::Captured)),
        false => timer.driver.record(pair.end, stream.handle).map(Ok),
    };
    match attempt() {
        // The engine switched devices inside the span, so the handle means another stream now.
        Err(Code::INVALID_CONTEXT | Code::INVALID_HANDLE) if stream.is_implicit() => {
            timer.driver.in_context(timer.context, attempt)
        }
        recorded => recorded,
    }
    .unwrap_or_else(|code| Err(lost_to(lane, code)))
}

/// Reports a failed driver call, and stops the lane if the failure is permanent.
#[cold]
fn lost_to(lane: &Lane, code: Code) -> Timing<'static> {
    static FAILED_CALL: WarnOnce = WarnOnce::new();
    match code.loss() {
        Loss::DriverError => FAILED_CALL.warn(format_args!(
            "a span was lost to {code}; check that its stream is alive. Later ones are only counted"
        )),
        fault => lane.set_fault(fault, code),
    }
    Timing::Lost(code.loss())
}

/// Tells an engine that uses CUDA, once, that host time is not GPU time. It may start CUDA late,
/// so this looks again at ever longer intervals.
pub(crate) fn warn_if_streams_are_missing(lane: &Lane) {
    static HOST_ONLY: WarnOnce = WarnOnce::new();
    let is_due = || (lane.cuda.host_only_roots.fetch_add(1, Relaxed) + 1).is_power_of_two();
    let uses_cuda =
        || Driver::get().is_ok_and(|driver| driver.current_context().is_ok_and(|context| context != 0));
    if lane.core.settings.clock != Clock::Host
        && !lane.cuda.was_given_stream.load(Relaxed)
        && is_due()
        && uses_cuda()
    {
        HOST_ONLY.warn(
            "this process uses CUDA but gave no stream, so its times are host-only and show launches, \
             not GPU work; give the chunk a `stream`, or set PREFILL_TRACE_CLOCK=host to accept this",
        );
    }
}
