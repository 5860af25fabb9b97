//! Decides when a trace should end in `trace.idle`.
//!
//! Servers kill their idle workers, which then write no `trace.close`. A last row of `trace.idle`
//! proves that such a trace is whole. Any later row cancels it, and for work that has no rows it
//! is renamed `trace.busy`.

use super::files::Segments;
use super::rows::{Totals, idle_row_ending};
use crate::channel::Channel;
use crate::format::json;
use crate::format::schema::phase;

/// Readers compare the ends of a server's ranks to within a second.
const RENEWAL_INTERVAL_NS: u64 = 250_000_000;

// One is written over the other.
const _: () = assert!(phase::TRACE_IDLE.len() == phase::TRACE_BUSY.len());

/// It changes whenever the engine starts a step or a span.
#[derive(Clone, Copy, PartialEq)]
struct WorkCount {
    steps: u64,
    spans: u64,
}

#[derive(Default)]
pub(super) struct IdleDetector {
    last_count: Option<WorkCount>,
}

pub(super) struct Observation {
    /// The writer has received every span that has started.
    pub(super) is_drained: bool,
    pub(super) is_idle: bool,
}

impl IdleDetector {
    /// A rank is idle if nothing is open, and nothing has started since the last call. That wait keeps
    /// the gap between two decode steps from counting. A flush cuts it short.
    pub(super) fn observe(&mut self, channel: &Channel, is_flushing: bool) -> Observation {
        let count = WorkCount { steps: channel.steps_entered(), spans: channel.spans_started() };
        let has_worked = self.last_count != Some(count);
        self.last_count = Some(count);
        let is_drained = channel.is_drained();
        let is_quiet = is_drained && !channel.is_in_a_step() && (!has_worked || is_flushing);
        Observation { is_drained, is_idle: is_quiet && channel.show_idle(count.steps) }
    }
}

/// A `trace.idle` or `trace.busy` row that is the last in the current segment. It is changed in place,
/// so the file does not grow while a rank idles or decodes, and a full disk is no obstacle.
pub(super) struct IdleRow {
    length: u64,
    /// The counts that it holds.
    pub(super) totals: Totals,
    is_idle: bool,
    renew_at_ns: u64,
}

impl IdleRow {
    pub(super) fn new(length: usize, totals: Totals, now_ns: u64) -> Self {
        Self { length: length as u64, totals, is_idle: true, renew_at_ns: now_ns + RENEWAL_INTERVAL_NS }
    }

    /// Keeps its time current, so that even a copy of the file tells when its process ended. `None` if
    /// the file has been deleted, emptied or renamed.
    pub(super) fn renewed(self, segments: &mut Segments<'_>, now_ns: u64) -> Option<Self> {
        if now_ns < self.renew_at_ns {
            return Some(self);
        }
        segments.forget_damaged();
        let segment = segments.current()?;
        let ending = idle_row_ending(now_ns);
        segment.overwrite(segment.bytes - ending.len() as u64, ending.as_bytes());
        Some(Self { renew_at_ns: now_ns + RENEWAL_INTERVAL_NS, ..self })
    }

    pub(super) fn set_idle(&mut self, segments: &mut Segments<'_>, is_idle: bool) {
        if self.is_idle != is_idle
            && let Some(segment) = segments.current()
        {
            let start = json::row_start(if is_idle { phase::TRACE_IDLE } else { phase::TRACE_BUSY });
            segment.overwrite(segment.bytes - self.length, start.as_bytes());
            self.is_idle = is_idle;
        }
    }
}
