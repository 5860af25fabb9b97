//! Everything that makes a trace less than the whole story.

use std::collections::BTreeMap;

use crate::analysis::batches::Batch;
use crate::model::control::{Gap, Open};
use crate::model::{Outcome, Recording, Trace};

impl Trace {
    /// What is missing or inconsistent, one sentence each. A complete trace has none.
    pub fn problems(&self) -> Vec<String> {
        self.problems_in(&self.batches())
    }

    pub(crate) fn problems_in(&self, batches: &[Batch<'_>]) -> Vec<String> {
        let mut problems = self.damage.clone();
        problems.extend(self.missing_ranks());
        for recording in &self.recordings {
            let own = holes(recording).into_iter();
            problems.extend(own.map(|problem| format!("rank {} {problem}", recording.rank)));
        }
        problems.extend(self.disagreements(batches));
        problems.extend(self.mixed_overlays());
        problems
    }

    /// The problem that some of the run's ranks have no file here, if it is so.
    pub fn missing_ranks(&self) -> Option<String> {
        let ranks = self.ranks();
        let size = |range: &std::ops::Range<u32>| u64::from(range.end - range.start);
        let expected: u64 = self.expected_ranks.iter().map(size).sum();
        let present: usize = self.expected_ranks.iter().map(|range| ranks.range(range.clone()).count()).sum();
        let count = expected - present as u64;
        let missing = self.expected_ranks.iter().cloned().flatten().filter(|rank| !ranks.contains(rank));
        let missing = missing.take(8).map(|rank| rank.to_string());
        let (list, more) = (missing.collect::<Vec<_>>().join(", "), if count > 8 { ", ..." } else { "" });
        (count > 0).then(|| format!("missing rank {list}{more} of {expected}; give every rank's file"))
    }

    fn disagreements(&self, batches: &[Batch<'_>]) -> Vec<String> {
        let mut lacking = BTreeMap::<u32, (usize, &str)>::new();
        let ranks: Vec<_> = self.recordings.chunk_by(|a, b| a.rank == b.rank).collect();
        for batch in batches.iter().filter(|batch| !batch.is_everywhere) {
            let (replica, chunk) = (batch.parts[0].0.position_in("dp"), batch.chunk());
            for own in ranks.iter().filter(|own| own[0].position_in("dp") == replica) {
                let has_it = batch.parts.binary_search_by_key(&own[0].rank, |part| part.0.rank).is_ok();
                if !has_it && !own.iter().any(|recording| recording.omits(chunk.step)) {
                    lacking
                        .entry(own[0].rank)
                        .or_insert((0, chunk.identity.split(' ').next().unwrap_or_default()))
                        .0 += 1;
                }
            }
        }
        let describe = |(rank, (count, example))| {
            format!("ranks disagree: rank {rank} lacks {count} chunk(s) that others ran, such as {example}")
        };
        lacking.into_iter().map(describe).collect()
    }

    fn mixed_overlays(&self) -> Option<String> {
        let mut overlays = BTreeMap::new();
        for recording in &self.recordings {
            if let Some(open) = &recording.open {
                overlays.entry(open.overlay.as_deref().unwrap_or("none")).or_insert(recording.rank);
            }
        }
        let each: Vec<_> = overlays.iter().map(|(hash, rank)| format!("{hash:.12} on rank {rank}")).collect();
        (each.len() > 1).then(|| format!("ranks ran different overlays: {}", each.join(", ")))
    }
}

fn holes(recording: &Recording) -> Vec<String> {
    let describe = |(reason, gap): (_, &Gap)| match gap.pt_notes {
        0 => format!("has a gap: {} span(s) lost ({reason})", gap.spans),
        notes => format!("has a gap: {} span(s) and {notes} note(s) lost ({reason})", gap.spans),
    };
    let mut holes: Vec<_> = recording.gaps.iter().map(describe).collect();
    let segments = &recording.segments;
    let skipped = segments.iter().zip(segments.iter().skip(1)).find(|(this, next)| **next - **this > 1);
    holes.extend(skipped.map(|(this, _)| format!("lacks segment {}; give all its files", this + 1)));
    let spans = recording.span_count;
    match (&recording.open, recording.final_counts()) {
        (Some(open), None) => holes.extend(why_unclosed(recording, open)),
        (None, Some(_)) => holes.push("has no trace.open: the start of its file is missing".into()),
        (None, None) => holes.extend(missing_events(&recording.events)),
        (Some(open), Some(close)) if close.written.checked_sub(open.written) != Some(spans) => {
            holes.push(format!(
                "wrote {} spans, but its file holds {spans}",
                close.written.saturating_sub(open.written)
            ));
        }
        (Some(open), Some(close)) if close.lost > open.lost && holes.is_empty() => {
            holes.push(format!("lost {} span(s)", close.lost - open.lost));
        }
        _ => {}
    }
    let cut = recording.chunks.iter().filter(|chunk| !chunk.has_ended || !chunk.has_begun);
    let cut = cut.filter(|chunk| !recording.began_in_expired_segment(chunk.step)).count();
    holes.extend((cut > 0).then(|| format!("has {cut} chunk(s) that lack their chunk.begin or chunk.end")));
    holes
}

/// `None` if nothing is missing all the same.
fn why_unclosed(recording: &Recording, open: &Open) -> Option<String> {
    let cause = match (recording.lost_at_end, recording.outcome, &recording.last_seen, &open.flight) {
        (Some(spans), ..) => format!("it ended while it could not write, and lost {spans} span(s) that way"),
        (_, Outcome::GaveUp { lost }, ..) => {
            format!("it ended while it could not write, and lost at least {lost} span(s) in all")
        }
        (_, Outcome::Stopped, ..) => return None,
        (_, Outcome::DiedAlone, ..) => "it died while idle, and the other ranks went on without it".into(),
        (_, _, Some(seen), _) => seen.to_string(),
        (_, Outcome::Running, ..) => "it is still running".into(),
        (.., Some(ring)) => format!(
            "it is still running, or it died, or its last segment is missing. Its flight ring {} would tell; add \
             the folder that holds it",
            ring.file_name().unwrap_or_default().display()
        ),
        (.., None) => "it is still running, or it died".into(),
    };
    Some(format!("has no trace.close: {cause}"))
}

/// Flat rows have no close row, but their spans are numbered.
fn missing_events(events: &[u64]) -> Option<String> {
    let missing = (events.last()? - events.first()?) - (events.len() as u64 - 1);
    (missing > 0).then(|| format!("has a gap: {missing} event number(s) are missing"))
}
