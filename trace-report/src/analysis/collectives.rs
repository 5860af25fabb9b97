//! Which rank keeps the others waiting.
//!
//! Ranks leave a collective together, so the one that arrived last has the shortest span. That
//! span is the transfer, and the rest of every other rank's is waiting. No clocks need aligning.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;

use crate::analysis::batches::Batch;
use crate::model::names::Name;
use crate::model::{Clock, CollectiveCall, PhaseKey, Recording, Trace};

/// A rank that arrived last at some collectives.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Straggler {
    /// The late rank.
    pub rank: u32,
    /// How long the other ranks waited for it, added up.
    pub caused_wait_ms: f64,
    /// The clock that measured the wait. If both did, it is the one with more of it.
    pub clock: Clock,
    /// At how many collectives it was last.
    pub last_at: u64,
}

/// The calls of one collective that could be matched across ranks.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Collective {
    /// The phase's name.
    pub phase: String,
    /// Its `group` field.
    pub group: Option<String>,
    /// The clock that measured it.
    pub clock: Clock,
    /// How many calls were matched. One that several ranks made together counts once.
    pub calls: u64,
    /// The time that they would have taken had no rank been late, over all ranks.
    pub transfer_ms: f64,
    /// The rest of their time.
    pub wait_ms: f64,
}

impl Trace {
    /// Calls `visit` with each rank's part in each call of a collective.
    pub(crate) fn for_each_meeting<'a>(
        &self,
        batches: &[Batch<'a>],
        mut visit: impl FnMut(&[(&'a Recording, &'a CollectiveCall)]),
    ) {
        let (mut calls, mut parts) = (Vec::new(), Vec::new());
        // With a span missing, the rest would be paired wrongly.
        for batch in batches
            .iter()
            .filter(|batch| batch.parts.len() > 1 && batch.parts.iter().all(|part| part.1.is_whole))
        {
            calls.clear();
            for (place, &(recording, chunk)) in batch.parts.iter().enumerate() {
                let stage = recording.position_in("pp");
                calls.extend(chunk.collective_calls.iter().map(|meeting| {
                    // Pipeline stages share their chunks, but each has its own tensor-parallel group.
                    let stage = stage
                        .filter(|_| meeting.group.is_none_or(|name| !self.names[name].starts_with("pp")));
                    ((meeting.key.index(), meeting.group.map(|name| name.0), stage), place, meeting)
                }));
            }
            calls.sort_by_key(|&(kind, ..)| kind);
            for kind in calls.chunk_by(|a, b| a.0 == b.0) {
                let ranks: Vec<_> = kind.chunk_by(|a, b| a.1 == b.1).collect();
                let is_matched = ranks.len() > 1 && ranks.iter().all(|calls| calls.len() == ranks[0].len());
                for order in (0..ranks[0].len()).filter(|_| is_matched) {
                    parts.clear();
                    parts.extend(ranks.iter().map(|calls| (batch.parts[calls[order].1].0, calls[order].2)));
                    visit(&parts);
                }
            }
        }
    }

    /// The collectives by their wait, and the stragglers, worst first. A wait is between ranks, so
    /// the rank filter does not apply.
    pub(crate) fn collectives(&self, batches: &[Batch<'_>]) -> (Vec<Collective>, Vec<Straggler>) {
        let mut kinds = HashMap::<(PhaseKey, Option<Name>), (u64, f64, f64)>::default();
        let mut late = BTreeMap::<(Clock, u32), (f64, u64)>::new();
        self.for_each_meeting(batches, |parts| {
            let Some(&(last, meeting)) = parts.iter().min_by(|a, b| a.1.ms.total_cmp(&b.1.ms)) else {
                return;
            };
            let wait_ms: f64 = parts.iter().map(|(_, part)| f64::from(part.ms) - f64::from(meeting.ms)).sum();
            let kind = kinds.entry((meeting.key, meeting.group)).or_default();
            *kind = (kind.0 + 1, kind.1 + f64::from(meeting.ms) * parts.len() as f64, kind.2 + wait_ms);
            if wait_ms > 0.0 {
                let rank = late.entry((meeting.key.clock(), last.rank)).or_default();
                *rank = (rank.0 + wait_ms, rank.1 + 1);
            }
        });
        let collective =
            |((key, group), (calls, transfer_ms, wait_ms)): ((PhaseKey, Option<Name>), _)| Collective {
                phase: self.phase(key).into(),
                group: group.map(|group| self.names[group].into()),
                clock: key.clock(),
                calls,
                transfer_ms,
                wait_ms,
            };
        let mut collectives: Vec<_> =
            kinds.into_iter().filter(|((key, _), _)| self.shows(*key)).map(collective).collect();
        collectives.sort_by(|a, b| {
            b.wait_ms.total_cmp(&a.wait_ms).then((&a.phase, &a.group).cmp(&(&b.phase, &b.group)))
        });
        let straggler =
            |((clock, rank), (caused_wait_ms, last_at))| Straggler { rank, caused_wait_ms, clock, last_at };
        let mut stragglers: Vec<_> = late.into_iter().map(straggler).collect();
        stragglers.sort_by(|a, b| b.caused_wait_ms.total_cmp(&a.caused_wait_ms));
        let mut named = foldhash::HashSet::default();
        stragglers.retain(|straggler| named.insert(straggler.rank));
        (collectives, stragglers)
    }
}
