//! Which rank keeps the others waiting.
//!
//! Ranks leave a collective together, so the one that arrived last has the shortest span. That
//! span is the transfer, and the rest of every other rank's is waiting. No clocks need aligning.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Serialize;
use trace_runtime::__private::schema::{group, phase};

use super::batches::Batch;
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

/// How much a collective's extra time counts when a culprit is sought. Ranks wait in a collective for as
/// long as one of them is slow elsewhere, so at full weight the wait would be blamed for its own cause.
pub(crate) struct BlameWeight(f64);

impl BlameWeight {
    /// One rank's wait is about as long as the slow rank's delay.
    pub(crate) const ON_ONE_RANK: Self = Self(0.5);
    /// In a mean over ranks, many ranks' waits stand against one rank's delay.
    pub(crate) const OVER_RANKS: Self = Self(0.1);

    pub(crate) fn apply(&self, phase: &str, extra_ms: f64) -> f64 {
        if phase::is_collective(phase) { extra_ms * self.0 } else { extra_ms }
    }
}

/// One rank's part in a call that several ranks made together.
#[derive(Clone, Copy)]
pub(crate) struct Participant<'a> {
    pub(crate) recording: &'a Recording,
    pub(crate) call: &'a CollectiveCall,
}

/// The calls of one series are matched across ranks by their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    key: usize,
    group: Option<u32>,
    stage: Option<u32>,
}

impl Series {
    fn of(trace: &Trace, Participant { recording, call }: Participant<'_>) -> Self {
        // Pipeline stages share their chunks, but each has its own tensor-parallel group.
        let spans_stages = call.group.is_some_and(|name| trace.names[name].starts_with(group::PIPELINE));
        let stage = if spans_stages { None } else { recording.pipeline_stage() };
        Self { key: call.key.index(), group: call.group.map(|name| name.0), stage }
    }
}

/// Calls `visit` with the participants of each call that can be matched across ranks.
pub(crate) fn for_each_matched_call<'a>(
    trace: &Trace,
    batches: &[Batch<'a>],
    mut visit: impl FnMut(&[Participant<'a>]),
) {
    struct Entry<'a> {
        series: Series,
        part: usize,
        participant: Participant<'a>,
    }
    let mut entries = Vec::new();
    let mut participants = Vec::new();
    for batch in batches {
        // With a span missing, the rest would be paired wrongly.
        if batch.parts.len() < 2 || !batch.parts.iter().all(|part| part.chunk.is_whole) {
            continue;
        }
        entries.clear();
        for (index, part) in batch.parts.iter().enumerate() {
            for call in &part.chunk.collective_calls {
                let participant = Participant { recording: part.recording, call };
                entries.push(Entry { series: Series::of(trace, participant), part: index, participant });
            }
        }
        entries.sort_by_key(|entry| entry.series);
        for series in entries.chunk_by(|a, b| a.series == b.series) {
            let by_rank: Vec<_> = series.chunk_by(|a, b| a.part == b.part).collect();
            let call_count = by_rank[0].len();
            if by_rank.len() < 2 || by_rank.iter().any(|calls| calls.len() != call_count) {
                continue;
            }
            for order in 0..call_count {
                participants.clear();
                participants.extend(by_rank.iter().map(|calls| calls[order].participant));
                visit(&participants);
            }
        }
    }
}

pub(crate) struct Waits {
    /// The longest wait first.
    pub(crate) collectives: Vec<Collective>,
    /// Worst first.
    pub(crate) stragglers: Vec<Straggler>,
}

/// A wait is between ranks, so the rank filter does not apply.
pub(crate) fn waits(trace: &Trace, batches: &[Batch<'_>]) -> Waits {
    let mut collectives = HashMap::<(PhaseKey, Option<Name>), Collective>::default();
    let mut stragglers = BTreeMap::<(Clock, u32), Straggler>::new();
    for_each_matched_call(trace, batches, |participants| {
        let Some(last) = participants.iter().min_by(|a, b| a.call.ms.total_cmp(&b.call.ms)) else { return };
        let CollectiveCall { key, group, ms: transfer_ms, .. } = *last.call;
        let transfer_ms = f64::from(transfer_ms);
        let wait_ms: f64 = participants.iter().map(|other| f64::from(other.call.ms) - transfer_ms).sum();
        let clock = key.clock();
        let collective = collectives.entry((key, group)).or_insert_with(|| Collective {
            phase: trace.phase(key).into(),
            group: group.map(|group| trace.names[group].into()),
            clock,
            calls: 0,
            transfer_ms: 0.0,
            wait_ms: 0.0,
        });
        collective.calls += 1;
        collective.transfer_ms += transfer_ms * participants.len() as f64;
        collective.wait_ms += wait_ms;
        if wait_ms > 0.0 {
            let rank = last.recording.rank;
            let straggler = stragglers.entry((clock, rank)).or_insert(Straggler {
                rank,
                caused_wait_ms: 0.0,
                clock,
                last_at: 0,
            });
            straggler.caused_wait_ms += wait_ms;
            straggler.last_at += 1;
        }
    });

    let mut collectives: Vec<_> = collectives.into_values().collect();
    collectives.retain(|collective| trace.filter.keeps_phase(&collective.phase));
    collectives.sort_by(|a, b| {
        b.wait_ms.total_cmp(&a.wait_ms).then((&a.phase, &a.group).cmp(&(&b.phase, &b.group)))
    });
    let mut stragglers: Vec<_> = stragglers.into_values().collect();
    stragglers.sort_by(|a, b| b.caused_wait_ms.total_cmp(&a.caused_wait_ms));
    // A rank that is late on both clocks keeps the worse entry.
    let mut listed = foldhash::HashSet::default();
    stragglers.retain(|straggler| listed.insert(straggler.rank));
    Waits { collectives, stragglers }
}
