//! A request with its place in time and its chunks, which exports and the live follower need besides its figures.

use std::collections::BTreeSet;
use std::ops::Range;

use trace_runtime::RequestEvent::{self, Aborted, Finished, FirstToken};

use super::life::{Life, Lives};
use super::parts::Division;
use super::timeline::Timeline;
use super::{Request, describe, is_kept};
use crate::analysis::batches::{Batch, Part};
use crate::model::{Recording, Trace};

pub(crate) struct Journey<'a> {
    /// It has no `waited_behind`, and no estimate.
    pub(crate) request: Request,
    /// In Unix time, from its first row or chunk to the end of what its parts cover.
    pub(crate) ns: Range<u64>,
    /// When it had its first token, or ended without one.
    pub(crate) decided_ns: Option<u64>,
    pub(crate) traceparent: Option<&'a str>,
    /// The process that recorded its arrival.
    pub(crate) front_end: Option<&'a Recording>,
    /// What turns that process's monotonic times into those here.
    offset_ns: u64,
    /// Its chunks until its first token, each as the lowest rank of every pipeline stage ran it.
    pub(crate) chunks: Vec<Part<'a>>,
}

impl Journey<'_> {
    /// One of its times on its front end's monotonic clock, which is the same whichever files are read.
    pub(crate) fn host_ns(&self, ns: u64) -> u64 {
        ns.wrapping_sub(self.offset_ns)
    }
}

/// The requests that the trace's filter keeps, in order of starting.
pub(crate) fn journeys<'a>(trace: &'a Trace, batches: &[Batch<'a>]) -> Vec<Journey<'a>> {
    let timeline = Timeline::new(trace, batches);
    let lives = Lives::new(trace, &timeline);
    let followed = trace.filter.followed(&trace.run);
    let journey = |life: &Life<'a>| {
        let is_one = life.further_uses == 0;
        let division = if is_one { Division::new(life, &lives, &timeline) } else { Division::unknown() };
        let decided_ns = decided_ns(life);
        let start_ns = life.start_ns();
        let end_ns = if is_one { division.end_ns } else { decided_ns.unwrap_or(start_ns) };
        let pieces = life.pieces_until(division.end_ns).iter();
        Journey {
            ns: start_ns..end_ns.max(start_ns),
            decided_ns,
            traceparent: life.traceparent.filter(|_| is_one),
            front_end: life.front_end,
            offset_ns: life.front_end.map_or(0, |front_end| timeline.place(front_end, 0)),
            chunks: pieces.flat_map(|piece| lowest_of_each_stage(trace, &batches[piece.batch])).collect(),
            request: describe(trace, &timeline, life, division, None),
        }
    };
    lives.all.iter().filter(|life| is_kept(trace, &timeline, life, followed.as_ref())).map(journey).collect()
}

/// Uses of one id that overlap are decided when the last of them is.
fn decided_ns(life: &Life<'_>) -> Option<u64> {
    let last_of = |wanted: &[RequestEvent]| {
        let mut events = life.events.iter().filter(|(_, event)| wanted.contains(event));
        events.nth(life.further_uses).map(|&(at_ns, _)| at_ns)
    };
    last_of(&[FirstToken]).into_iter().chain(last_of(&[Finished, Aborted])).min()
}

fn lowest_of_each_stage<'a>(trace: &Trace, batch: &Batch<'a>) -> Vec<Part<'a>> {
    let mut stages = BTreeSet::new();
    let mut lowest = Vec::new();
    for part in batch.parts.iter().filter(|part| trace.filter.keeps_rank(part.recording.rank)) {
        if stages.insert(part.recording.pipeline_stage()) {
            lowest.push(*part);
        }
    }
    lowest
}
