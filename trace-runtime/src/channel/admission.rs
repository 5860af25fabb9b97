//! Gives out permits. When there are none left, strict mode waits for the writer or refuses the span, and
//! serve mode drops and counts it. While writes fail, both drop and count.
//!
//! `collect_complete` is called before such a wait. It must have every span whose CUDA events are complete
//! sent to the writer, since those hold permits too.

use std::cell::Cell;
use std::fmt;

use super::Channel;
use crate::settings::Mode;
use crate::sys::permits::Permits;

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

impl Channel {
    /// Acquires a span's permit, and returns its event number. `None` means that it must be dropped.
    #[inline]
    pub(crate) fn admit_span(&self, collect_complete: impl Fn()) -> Result<Option<u64>, BoundExceeded> {
        match self.acquire(&self.span_permits, collect_complete) {
            // Refusing a span in a destructor would turn the engine's panic into an abort.
            None if self.may_wait() && !std::thread::panicking() => {
                Err(BoundExceeded { limit: self.settings.limit })
            }
            event => Ok(event),
        }
    }

    /// Acquires a chunk's permit. False means that the whole chunk must be dropped.
    pub(crate) fn admit_chunk(&self, collect_complete: impl Fn()) -> bool {
        // A chunk that is missing whole misleads less than one with holes.
        let is_overloaded = self.settings.mode == Mode::Serve
            && (self.span_permits.is_nearly_exhausted() || self.queue.is_half_full());
        if is_overloaded || self.is_write_blocked() {
            return false;
        }
        self.acquire(&self.chunk_permits, collect_complete).is_some()
    }

    /// The event number for a `chunk.total`, which holds its chunk's permit rather than a span's.
    pub(crate) fn chunk_total_event(&self) -> u64 {
        self.span_permits.take_numbers(1)
    }

    /// The first event number for some spans inside a graph. They have ended already, and so need no permits.
    pub(crate) fn number_spans_in_graph(&self, count: u64) -> u64 {
        self.span_permits.take_numbers(count)
    }

    #[inline]
    fn acquire(&self, permits: &Permits, collect_complete: impl Fn()) -> Option<u64> {
        if self.fault().is_some() {
            return None;
        }
        let Some(permit) = permits.try_acquire() else {
            return self.wait_for_permit(permits, collect_complete);
        };
        if permit.is_halfway {
            self.writer.wake();
        }
        Some(permit.number)
    }

    /// Waits while the writer takes the complete spans. `None` if that releases no permit, which means that
    /// unfinished spans hold them all.
    #[cold]
    fn wait_for_permit(&self, permits: &Permits, collect_complete: impl Fn()) -> Option<u64> {
        while self.may_wait() {
            let released_before = permits.released();
            let saw_free_permits = Cell::new(false);
            collect_complete();
            self.await_writer(|| {
                saw_free_permits.set(!permits.is_nearly_exhausted());
                saw_free_permits.get()
            });
            if let Some(permit) = permits.try_acquire() {
                return Some(permit.number);
            }
            // If permits were free and other threads took them, this one tries again.
            if !saw_free_permits.get() && permits.released() == released_before {
                break;
            }
        }
        None
    }
}
