//! Everything that makes a trace less than the whole story.

mod disagreements;
mod wording;

use std::collections::BTreeMap;
use std::path::Path;

use super::batches::{Batch, batches};
use crate::model::control::{Gap, Open};
use crate::model::last_seen::LastSeen;
use crate::model::{Damage, Outcome, Recording, Trace};
pub(crate) use disagreements::Disagreements;

const MAX_LISTED_RANKS: usize = 8;

enum Problem<'a> {
    DamagedFile(&'a Damage),
    MissingRanks {
        first: Vec<u32>,
        count: u64,
        expected: u64,
    },
    InRank {
        rank: u32,
        hole: Hole<'a>,
    },
    InFrontEnd {
        pid: Option<u64>,
        hole: Hole<'a>,
    },
    /// The rank lacks chunks that the rest of its replica ran.
    Disagreement {
        rank: u32,
        chunks: usize,
        example: &'a str,
    },
    /// Each overlay's hash, with a rank that ran it.
    MixedOverlays(BTreeMap<&'a str, u32>),
}

/// Something that one recording lacks.
enum Hole<'a> {
    Gap {
        reason: &'a str,
        gap: &'a Gap,
    },
    MissingSegment(u64),
    NoOpen,
    NoClose(NoClose<'a>),
    MissingEvents(u64),
    SpanCountDiffers {
        written: u64,
        found: u64,
    },
    /// They were counted, and no gap row says where.
    LostSpans(u64),
    CutChunks(usize),
    RequestRowCountDiffers {
        written: u64,
        found: u64,
    },
    RequestRowsLostAtEnd(u64),
    OutlivedByRanks,
}

/// What is known of why a recording has no `trace.close`.
enum NoClose<'a> {
    LostAtEnd(u64),
    GaveUp { lost: u64 },
    DiedAlone,
    Seen(&'a LastSeen),
    Running,
    RingNotFound(&'a Path),
    Unknown,
}

impl Trace {
    /// What is missing or inconsistent, one sentence each. A complete trace has none.
    pub fn problems(&self) -> Vec<String> {
        sentences(self, &batches(self))
    }

    /// The problem that some of the run's ranks have no file here, if it is so.
    pub fn missing_ranks(&self) -> Option<String> {
        Some(missing_ranks(self)?.to_string())
    }
}

/// [`Trace::problems`], for a caller that has the batches already.
pub(crate) fn sentences(trace: &Trace, batches: &[Batch<'_>]) -> Vec<String> {
    sentences_with(trace, &Disagreements::of(trace, batches))
}

/// The same for one that has compared the ranks, a portion at a time.
pub(crate) fn sentences_with(trace: &Trace, disagreements: &Disagreements) -> Vec<String> {
    problems(trace, disagreements).iter().map(Problem::to_string).collect()
}

/// [`Trace::problems`], less those that every rank has while it runs: no end, and a last chunk that is unfinished.
pub fn lasting_problems(trace: &Trace) -> Vec<String> {
    let is_running = |rank: &u32| {
        let mut recordings = trace.recordings.iter().filter(|recording| recording.rank == *rank);
        recordings.all(|recording| recording.outcome == Outcome::Running)
    };
    let is_lasting = |problem: &&Problem<'_>| match problem {
        Problem::InRank { rank, hole: Hole::NoClose(_) | Hole::CutChunks(_) } => !is_running(rank),
        // Ranks write up to a few chunks apart. One that has lost chunks has a gap too.
        Problem::Disagreement { rank, .. } => !is_running(rank),
        _ => true,
    };
    let disagreements = Disagreements::of(trace, &batches(trace));
    problems(trace, &disagreements).iter().filter(is_lasting).map(Problem::to_string).collect()
}

fn problems<'a>(trace: &'a Trace, disagreements: &'a Disagreements) -> Vec<Problem<'a>> {
    let mut problems: Vec<_> = trace.damage.iter().map(Problem::DamagedFile).collect();
    problems.extend(missing_ranks(trace));
    for recording in &trace.recordings {
        problems
            .extend(holes(recording).into_iter().map(|hole| Problem::InRank { rank: recording.rank, hole }));
    }
    for front_end in &trace.front_ends {
        let pid = front_end.open.as_ref().and_then(|open| open.pid);
        problems.extend(front_end_holes(front_end).into_iter().map(|hole| Problem::InFrontEnd { pid, hole }));
    }
    problems.extend(disagreements.problems());
    problems.extend(mixed_overlays(trace));
    problems
}

fn missing_ranks(trace: &Trace) -> Option<Problem<'_>> {
    let ranks = trace.ranks();
    let expected: u64 = trace.expected_ranks.iter().map(|range| u64::from(range.end - range.start)).sum();
    let present: usize = trace.expected_ranks.iter().map(|range| ranks.range(range.clone()).count()).sum();
    let count = expected - present as u64;
    if count == 0 {
        return None;
    }
    let missing = trace.expected_ranks.iter().cloned().flatten().filter(|rank| !ranks.contains(rank));
    Some(Problem::MissingRanks { first: missing.take(MAX_LISTED_RANKS).collect(), count, expected })
}

fn mixed_overlays(trace: &Trace) -> Option<Problem<'_>> {
    let mut overlays = BTreeMap::new();
    for recording in &trace.recordings {
        if let Some(open) = &recording.open {
            overlays.entry(open.overlay.as_deref().unwrap_or("none")).or_insert(recording.rank);
        }
    }
    (overlays.len() > 1).then_some(Problem::MixedOverlays(overlays))
}

fn holes(recording: &Recording) -> Vec<Hole<'_>> {
    let mut holes: Vec<_> = recording.gaps.iter().map(|(reason, gap)| Hole::Gap { reason, gap }).collect();
    holes.extend(missing_segment(recording).map(Hole::MissingSegment));
    let found = recording.span_count;
    match (&recording.open, recording.final_counts()) {
        (Some(open), None) => holes.extend(why_unclosed(recording, open).map(Hole::NoClose)),
        (None, Some(_)) => holes.push(Hole::NoOpen),
        (None, None) => holes.extend(missing_events(&recording.events).map(Hole::MissingEvents)),
        (Some(open), Some(close)) if recording.is_partly_read() => {
            let in_gaps = recording.gaps.values().map(|gap| gap.spans).fold(open.lost, u64::saturating_add);
            holes.extend((close.lost > in_gaps).then(|| Hole::LostSpans(close.lost - in_gaps)));
        }
        (Some(open), Some(close)) if close.written.checked_sub(open.written) != Some(found) => {
            holes.push(Hole::SpanCountDiffers { written: close.written.saturating_sub(open.written), found });
        }
        (Some(open), Some(close)) if close.lost > open.lost && holes.is_empty() => {
            holes.push(Hole::LostSpans(close.lost - open.lost));
        }
        (Some(_), Some(_)) => {}
    }
    if recording.inventory.cut_chunks > 0 {
        holes.push(Hole::CutChunks(recording.inventory.cut_chunks));
    }
    holes.extend(missing_request_rows(recording));
    holes
}

/// A front end that still runs has no hole. Its ranks say that the run is not over.
fn front_end_holes(front_end: &Recording) -> Vec<Hole<'_>> {
    let mut holes: Vec<_> = front_end.gaps.iter().map(|(reason, gap)| Hole::Gap { reason, gap }).collect();
    holes.extend(missing_segment(front_end).map(Hole::MissingSegment));
    holes.extend(missing_request_rows(front_end));
    match (&front_end.open, front_end.final_counts()) {
        (None, _) => holes.push(Hole::NoOpen),
        (Some(_), None) if front_end.outcome == Outcome::DiedAlone => holes.push(Hole::OutlivedByRanks),
        (Some(_), None) if front_end.outcome != Outcome::Running => {
            holes.push(Hole::NoClose(NoClose::Unknown))
        }
        (Some(_), _) => {}
    }
    holes
}

fn missing_request_rows(recording: &Recording) -> Option<Hole<'_>> {
    if recording.request_rows_lost_at_end > 0 {
        return Some(Hole::RequestRowsLostAtEnd(recording.request_rows_lost_at_end));
    }
    let written =
        recording.final_counts()?.pt_request_rows.saturating_sub(recording.open.as_ref()?.pt_request_rows);
    let found = recording.inventory.request_rows;
    (written != found && !recording.is_partly_read())
        .then_some(Hole::RequestRowCountDiffers { written, found })
}

fn missing_segment(recording: &Recording) -> Option<u64> {
    let mut neighbours = recording.segments.iter().zip(recording.segments.iter().skip(1));
    neighbours.find(|&(this, next)| next - this > 1).map(|(this, _)| this + 1)
}

/// `None` if nothing is missing all the same.
fn why_unclosed<'a>(recording: &'a Recording, open: &'a Open) -> Option<NoClose<'a>> {
    if let Some(spans) = recording.lost_at_end {
        return Some(NoClose::LostAtEnd(spans));
    }
    Some(match (recording.outcome, &recording.last_seen) {
        (Outcome::Stopped, _) => return None,
        (Outcome::GaveUp { lost }, _) => NoClose::GaveUp { lost },
        (Outcome::DiedAlone, _) => NoClose::DiedAlone,
        (_, Some(seen)) => NoClose::Seen(seen),
        (Outcome::Running, None) => NoClose::Running,
        (Outcome::Other, None) => open.flight.as_deref().map_or(NoClose::Unknown, NoClose::RingNotFound),
    })
}

/// Flat rows have no close row, but their spans are numbered.
fn missing_events(events: &[u64]) -> Option<u64> {
    let missing = (events.last()? - events.first()?) - (events.len() as u64 - 1);
    (missing > 0).then_some(missing)
}
