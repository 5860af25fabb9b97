//! What one rank of one process wrote, or one front end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::control::{Close, Engine, Gap, Open, RequestRow};
use super::last_seen::LastSeen;
use super::names::Name;
use super::plans::Plans;
use super::time::timestamp;
use super::{Chunk, Failure, Inventory, LayerId, PhaseKey, PhaseStats, SizeStats};

pub(crate) type StatsByPhase = HashMap<(PhaseKey, Option<LayerId>), PhaseStats>;

#[derive(Default)]
pub(crate) struct Recording {
    /// Where its rows are.
    pub(crate) line_ranges: Vec<LineRange>,
    /// What was skipped of them, in order.
    pub(crate) unread: Vec<Unread>,
    /// It differs from `written_rank` in a replica that counts its ranks from 0.
    pub(crate) rank: u32,
    /// `None` for a front end.
    pub(crate) written_rank: Option<u32>,
    pub(crate) run: String,
    /// That of its earliest segment. Flat rows have none.
    pub(crate) open: Option<Open>,
    /// What turns its monotonic times into Unix times, by a wrapping addition.
    pub(crate) unix_offset_ns: Option<u64>,
    pub(crate) close: Option<Close>,
    /// Its last row, if that is `trace.idle`.
    pub(crate) idle: Option<Close>,
    pub(crate) lost_at_end: Option<u64>,
    pub(crate) request_rows_lost_at_end: u64,
    pub(crate) outcome: Outcome,
    pub(crate) segments: BTreeSet<u64>,
    pub(crate) copied_segments: usize,
    pub(crate) last_host_ns: u64,
    /// The last time at which its process is known to have lived.
    pub(crate) last_alive_ns: u64,
    pub(crate) engine: Option<Engine>,
    /// The names of the GPUs that timed its spans.
    pub(crate) cards: BTreeSet<String>,
    pub(crate) inventory: Inventory,
    pub(crate) requests: Vec<RequestRow>,
    pub(crate) span_count: u64,
    /// The host time of the longest span that has no step.
    pub(crate) longest_loose_span_ns: u64,
    /// The event numbers of its spans, for flat rows only.
    pub(crate) events: Vec<u64>,
    /// In order of their steps.
    pub(crate) chunks: Vec<Chunk>,
    /// The same for the chunks of which only the total was recorded.
    pub(crate) unsampled: Vec<Chunk>,
    /// Of a span that is in no chunk.
    pub(crate) failure: Option<Box<Failure>>,
    pub(crate) phase_stats: StatsByPhase,
    pub(crate) size_stats: HashMap<(PhaseKey, Name), SizeStats>,
    pub(crate) plans: Plans,
    /// The phases that have a row, selected or not.
    pub(crate) fired: HashSet<Name>,
    /// Added up by reason.
    pub(crate) gaps: BTreeMap<String, Gap>,
    /// A phase, and why it was not timed.
    pub(crate) skips: BTreeSet<(String, String)>,
    /// Steps at which recording was paused (true) or resumed.
    pub(crate) pauses: BTreeSet<(u64, bool)>,
    pub(crate) last_seen: Option<LastSeen>,
}

/// What became of a recording's process, where that explains a missing `trace.close`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    Running,
    /// It was killed while idle, with the rest of its server.
    Stopped,
    /// It was killed while idle, and the rest went on.
    DiedAlone,
    /// It ended while it could not write. Its ring has counted this many spans as lost.
    GaveUp {
        lost: u64,
    },
    #[default]
    Other,
}

/// Lines of a file, among which those of the recording's rank are its own.
pub(crate) struct LineRange {
    /// An index into the trace's files.
    pub(crate) file: usize,
    /// The part of the file in which the lines are counted.
    pub(crate) bytes: Range<u64>,
    pub(crate) lines: RangeInclusive<u64>,
}

/// Rows that were skipped, and the steps and times that they may have.
#[derive(Clone)]
pub(crate) struct Unread {
    pub(crate) steps: RangeInclusive<u64>,
    pub(crate) unix_ns: Range<u64>,
    pub(crate) bytes: u64,
}

impl Recording {
    pub(crate) fn replica(&self) -> Option<u32> {
        self.open.as_ref()?.replica()
    }

    pub(crate) fn pipeline_stage(&self) -> Option<u32> {
        self.open.as_ref()?.pipeline_stage()
    }

    /// The processes of one boot share their monotonic clock. Release one named only the host.
    pub(crate) fn clock(&self) -> Option<&str> {
        let open = self.open.as_ref()?;
        open.pt_boot.as_deref().or(open.host.as_deref())
    }

    /// The time of day at one of its monotonic times. Flat rows have one only by `pt_time`.
    pub(crate) fn time_of(&self, host_ns: u64) -> Option<Timestamp> {
        timestamp(host_ns.wrapping_add(self.unix_offset_ns?)).filter(|_| host_ns > 0)
    }

    /// The same in nanoseconds. With no time of day it is the time itself.
    pub(crate) fn unix_ns(&self, host_ns: u64) -> u64 {
        host_ns.wrapping_add(self.unix_offset_ns.unwrap_or(0))
    }

    pub(crate) fn has_request_rows(&self) -> bool {
        self.inventory.request_rows > 0
    }

    pub(crate) fn is_partly_read(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether it paused or lost anything. Its last counts also tell of the rows that were not read.
    pub(crate) fn has_pauses_or_gaps(&self) -> bool {
        let counts = self.close.as_ref().or(self.idle.as_ref()).filter(|_| self.is_partly_read());
        let is_counted = counts.is_some_and(|counts| counts.lost > 0 || counts.pt_paused_chunks.is_some());
        is_counted || !self.pauses.is_empty() || !self.gaps.is_empty()
    }

    pub(crate) fn chunk(&self, step: u64) -> Option<&Chunk> {
        let index = self.chunks.binary_search_by_key(&step, |chunk| chunk.step).ok()?;
        Some(&self.chunks[index])
    }

    /// Its last counts, if they are final.
    pub(crate) fn final_counts(&self) -> Option<&Close> {
        self.close.as_ref().or(self.idle.as_ref().filter(|_| self.outcome == Outcome::Stopped))
    }

    pub(crate) fn has_expired_segments(&self) -> bool {
        self.segments.first().is_some_and(|&first| first > 0)
    }

    /// A rank's first chunk loads kernels and fills caches.
    pub(crate) fn is_first(&self, chunk: &Chunk) -> bool {
        !self.has_expired_segments() && self.inventory.first_step == Some(chunk.step)
    }

    /// Whether the step comes before the first chunk that is known to be here whole.
    pub(crate) fn began_in_expired_segment(&self, step: u64) -> bool {
        self.has_expired_segments() && self.inventory.first_whole_step.is_none_or(|first| step < first)
    }

    /// Whether it has a reason to lack this step.
    pub(crate) fn omits(&self, step: u64) -> bool {
        let latest_switch = self.pauses.range(..=(step, true)).next_back();
        let was_paused = latest_switch.is_some_and(|&(_, is_paused)| is_paused);
        let is_unread = self.unread.iter().any(|unread| unread.steps.contains(&step));
        was_paused || is_unread || self.began_in_expired_segment(step)
    }
}
