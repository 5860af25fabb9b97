//! Decides when a trace should end in `trace.idle`.
//!
//! Servers kill their idle workers, which then write no `trace.close`. A last row of `trace.idle`
//! proves that such a trace is whole. Any later row cancels it, and for work that has no rows it
//! is renamed `trace.busy`.

use std::sync::atomic::Ordering::SeqCst;

use super::rows::{Totals, idle_ending};
use super::segments::Segments;
use crate::lane::Lane;

/// Readers compare the ends of a server's ranks to within a second.
const RENEWAL_INTERVAL_NS: u64 = 250_000_000;

/// It changes whenever the engine starts a step or a span.
type WorkCount = (u64, u64);

#[derive(Default)]
pub(super) struct Idleness {
    at_last_look: Option<WorkCount>,
}

impl Idleness {
    /// A rank is idle if nothing is open, and nothing has started since the last look. That wait keeps
    /// the gap between two decode steps from counting. A flush cuts it short.
    pub(super) fn look(&mut self, lane: &Lane, is_flushing: bool) -> Look {
        let is_drained =
            lane.span_room.in_use() == 0 && lane.chunk_room.in_use() == 0 && lane.queue.is_empty();
        let steps = lane.activity.steps_entered();
        let is_in_a_step = lane.activity.is_in_a_step();
        let count = (steps, lane.span_room.taken() + lane.losses.unnumbered.load(SeqCst));
        let has_worked = self.at_last_look.replace(count) != Some(count);
        let is_quiet = is_drained && !is_in_a_step && (!has_worked || is_flushing);
        Look { is_drained, is_idle: is_quiet && lane.activity.show_idle(steps) }
    }
}

pub(super) struct Look {
    /// The writer has taken every span that has started.
    pub(super) is_drained: bool,
    pub(super) is_idle: bool,
}

/// A `trace.idle` or `trace.busy` row that is the last in the current segment. It is changed in place,
/// so the file does not grow while a rank idles or decodes, and a full disk is no obstacle.
pub(super) struct StateRow {
    length: u64,
    /// The counts that it holds.
    pub(super) totals: Totals,
    pub(super) is_idle: bool,
    renew_at_ns: u64,
}

impl StateRow {
    pub(super) fn idle(length: usize, totals: Totals, now_ns: u64) -> Self {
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
        let ending = idle_ending(now_ns);
        segment.overwrite(segment.bytes - ending.len() as u64, ending.as_bytes());
        Some(Self { renew_at_ns: now_ns + RENEWAL_INTERVAL_NS, ..self })
    }

    pub(super) fn set_idle(&mut self, segments: &mut Segments<'_>, is_idle: bool) {
        let start = if is_idle { br#"{"phase":"trace.idle""# } else { br#"{"phase":"trace.busy""# };
        if let Some(segment) = segments.current().filter(|_| self.is_idle != is_idle) {
            segment.overwrite(segment.bytes - self.length, start);
            self.is_idle = is_idle;
        }
    }
}
