//! Everything that makes a trace less than the whole story.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Recording, Trace};

impl Trace {
    /// What is missing or inconsistent, one sentence each. A complete trace has none.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.damage.clone();
        problems.extend(self.missing_ranks());
        for recording in &self.recordings {
            let own = holes(recording).into_iter();
            problems.extend(own.map(|problem| format!("rank {} {problem}", recording.rank)));
        }
        problems.extend(self.disagreements());
        problems.extend(self.mixed_overlays());
        problems
    }

    pub(crate) fn ranks(&self) -> BTreeSet<u32> {
        self.recordings.iter().map(|recording| recording.rank).collect()
    }

    fn missing_ranks(&self) -> Option<String> {
        let ranks = self.ranks();
        let stated = self.recordings.iter().filter_map(|recording| recording.open.as_ref()?.world_size).max();
        let expected = stated.unwrap_or(ranks.last()?.saturating_add(1));
        let count = expected as usize - ranks.range(..expected).count();
        let missing = (0..expected).filter(|rank| !ranks.contains(rank)).take(8).map(|rank| rank.to_string());
        let (list, more) = (missing.collect::<Vec<_>>().join(", "), if count > 8 { ", ..." } else { "" });
        (count > 0).then(|| format!("missing rank {list}{more} of {expected}; give every rank's file"))
    }

    /// Ranks of one data-parallel replica run the same chunks.
    fn disagreements(&self) -> Vec<String> {
        let mut replicas = BTreeMap::<_, BTreeMap<u32, BTreeSet<&str>>>::new();
        for recording in &self.recordings {
            let chunks = recording.chunks.values().map(|chunk| chunk.identity.as_str());
            let seen =
                replicas.entry(recording.position_in("dp")).or_default().entry(recording.rank).or_default();
            seen.extend(chunks.filter(|identity| !identity.is_empty()));
        }
        let mut problems = Vec::new();
        for ranks in replicas.values() {
            let all: BTreeSet<_> = ranks.values().flatten().copied().collect();
            for (rank, seen) in ranks {
                if let Some(example) = all.difference(seen).next() {
                    let (lacking, example) =
                        (all.len() - seen.len(), example.split(' ').next().unwrap_or_default());
                    problems.push(format!(
                        "ranks disagree: rank {rank} lacks {lacking} chunk(s) that others ran, such as {example}"
                    ));
                }
            }
        }
        problems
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
    let mut lost = BTreeMap::<_, (u64, u64)>::new();
    for gap in &recording.gaps {
        let (spans, notes) = lost.entry(&gap.reason).or_default();
        (*spans, *notes) = (spans.saturating_add(gap.spans), notes.saturating_add(gap.pt_notes));
    }
    let describe = |(reason, (spans, notes))| match notes {
        0 => format!("has a gap: {spans} span(s) lost ({reason})"),
        _ => format!("has a gap: {spans} span(s) and {notes} note(s) lost ({reason})"),
    };
    let mut holes: Vec<_> = lost.into_iter().map(describe).collect();
    let spans = recording.spans.len() as u64;
    match (&recording.open, &recording.close) {
        (Some(_), None) => holes.push("has no trace.close: it is still running, or it died".into()),
        (None, Some(_)) => holes.push("has no trace.open: the start of its file is missing".into()),
        (None, None) => holes.extend(missing_events(recording)),
        (Some(_), Some(close)) if close.written != spans => {
            holes.push(format!("wrote {} spans, but its file holds {spans}", close.written));
        }
        (Some(_), Some(close)) if close.lost > 0 && holes.is_empty() => {
            holes.push(format!("lost {} span(s)", close.lost));
        }
        _ => {}
    }
    let cut = recording.chunks.values().filter(|chunk| !chunk.has_begun || !chunk.has_ended).count();
    holes.extend((cut > 0).then(|| format!("has {cut} chunk(s) that lack their chunk.begin or chunk.end")));
    holes
}

/// Flat rows have no close row, but their spans are numbered.
fn missing_events(recording: &Recording) -> Option<String> {
    let events: BTreeSet<_> = recording.spans.iter().filter_map(|span| span.event).collect();
    let missing = (events.last()? - events.first()?) - (events.len() as u64 - 1);
    (missing > 0).then(|| format!("has a gap: {missing} event number(s) are missing"))
}
