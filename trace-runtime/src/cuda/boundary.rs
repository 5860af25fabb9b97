//! Lets spans whose ends meet use one event, as a layer and its first phase do.
//!
//! That is exact if nothing was queued on the stream between the two ends. The recorder cannot see launches, so it
//! goes by time: the ends meet if the engine's code ran between them for less time than any launch takes.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::event_pool::PooledEvent;
use super::timer::Timer;
use crate::sys::clock::monotonic_ns;

/// Ends that are less far apart than this meet. It starts at what suits a compiled engine.
static WINDOW_NS: AtomicU64 = AtomicU64::new(200);

/// An idle GPU reaches a shared event early by the recorder's own time between the two ends. This bounds that.
const MAX_OWN_NS: u64 = 20_000;

/// An interpreter takes longer to get from one span to the next, and also to the driver.
pub fn set_sharing_window(ns: u64) {
    WINDOW_NS.store(ns, Relaxed);
}

/// The end of a span that this thread came to last.
#[derive(Clone, Copy)]
struct Boundary {
    /// Only compared.
    timer: *const Timer,
    stream_id: u64,
    event: PooledEvent,
    is_end: bool,
    /// When the thread went back to the engine's code.
    left_ns: u64,
    /// When it came back from there, if that was noted.
    returned_ns: Option<u64>,
}

thread_local! {
    static LATEST: Cell<Option<Boundary>> = const { Cell::new(None) };
}

/// To be called last, when a span has started or ended at this event.
#[inline]
pub(super) fn leave(timer: &Timer, stream_id: u64, event: PooledEvent, is_end: bool) {
    LATEST.set(Some(Boundary {
        timer,
        stream_id,
        event,
        is_end,
        left_ns: monotonic_ns(),
        returned_ns: None,
    }));
}

/// Runs work that starts or ends a span and launches nothing, so that its time does not count as the engine's. It is for
/// an interpreter's binding, which is slow beside the window.
#[inline(always)]
pub fn outside_engine<T>(work: impl FnOnce() -> T) -> T {
    change_latest(|latest| latest.returned_ns = Some(monotonic_ns()));
    let result = work();
    change_latest(|latest| {
        // Otherwise it is still the one from before the work.
        if latest.returned_ns.take().is_none() {
            latest.left_ns = monotonic_ns();
        }
    });
    result
}

#[inline]
fn change_latest(change: impl FnOnce(&mut Boundary)) {
    LATEST.with(|cell| {
        if let Some(mut latest) = cell.get() {
            change(&mut latest);
            cell.set(Some(latest));
        }
    });
}

/// The latest event, with one more holder, if it meets an end that the thread came to at `reached_ns`.
///
/// A span never ends at the event that it started at, so every span is measured.
#[inline]
pub(super) fn share(timer: &Timer, stream_id: u64, reached_ns: u64, is_end: bool) -> Option<PooledEvent> {
    let latest = LATEST.take()?;
    let window_ns = WINDOW_NS.load(Relaxed);
    let since_ns = |ns: u64| ns.saturating_sub(latest.left_ns);
    let meets = std::ptr::eq(latest.timer, timer)
        && latest.stream_id == stream_id
        && since_ns(latest.returned_ns.unwrap_or(reached_ns)) < window_ns
        && since_ns(reached_ns) < window_ns.saturating_add(MAX_OWN_NS)
        && (latest.is_end || !is_end);
    (meets && timer.events.share(latest.event)).then_some(latest.event)
}
