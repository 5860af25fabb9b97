//! Which rank keeps the others waiting.
//!
//! Ranks leave a collective together, so the one that arrived last has the shortest span. That
//! span is the transfer, and the rest of every other rank's is waiting.
//!
//! `matching` says who took part in each call. For that, `rounds` finds the replicas that run in step, and
//! `siblings` tells apart the groups that share a name.

mod matching;
mod rounds;
mod siblings;
mod totals;

use foldhash::HashMap;
use serde::Serialize;

use super::batches::Batch;
use crate::model::{Clock, CollectiveCall, PhaseKey, Trace};
pub(crate) use matching::{Matching, Participant};
pub(crate) use totals::WaitTotals;

/// Ranks whose waits differ by less than this share of the longest arrived together.
const TIE_SHARE: f32 = 0.05;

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

/// What the matched calls say of one rank's chunk.
#[derive(Clone, Copy, Default)]
pub(crate) struct ChunkWaits {
    pub(crate) wait_ms: f64,
    /// That of the calls whose members are all in the trace. In any other, it may be a wait for those that are not.
    pub(crate) transfer_ms: f64,
    /// How much later than most members of its first call it began.
    pub(crate) late_start_ms: f64,
}

pub(crate) struct Waits {
    pub(crate) totals: WaitTotals,
    /// By batch and part.
    pub(crate) by_chunk: Vec<Vec<ChunkWaits>>,
    /// By batch and phase, over all ranks.
    pub(crate) wait_ms: HashMap<(usize, PhaseKey), f64>,
    /// The batches that ran in step, by index. Each is in one.
    pub(crate) rounds: Vec<Vec<usize>>,
    /// Whether a batch may have waited for another replica.
    pub(crate) joins_replicas: bool,
}

/// A wait is between ranks, so the rank filter does not apply.
pub(crate) fn waits(trace: &Trace, batches: &[Batch<'_>]) -> Waits {
    let matching = Matching::new(trace, batches);
    let own_ms: Vec<Vec<_>> =
        batches.iter().map(|batch| batch.parts.iter().map(|part| part.own_ms(trace)).collect()).collect();
    let mut tally = Tally {
        trace,
        totals: WaitTotals::default(),
        by_chunk: batches.iter().map(|batch| vec![ChunkWaits::default(); batch.parts.len()]).collect(),
        wait_ms: HashMap::default(),
    };
    matching.for_each_call(|members, has_all_members| {
        if members.iter().any(|member| batches[member.batch].is_captured()) {
            return;
        }
        tally.add_call(members, has_all_members, |member| own_ms[member.batch][member.index]);
        tally.add_late_starts(members);
    });
    Waits {
        totals: tally.totals,
        by_chunk: tally.by_chunk,
        wait_ms: tally.wait_ms,
        joins_replicas: matching.may_join_replicas(),
        rounds: matching.rounds,
    }
}

struct Tally<'a> {
    trace: &'a Trace,
    totals: WaitTotals,
    by_chunk: Vec<Vec<ChunkWaits>>,
    wait_ms: HashMap<(usize, PhaseKey), f64>,
}

impl Tally<'_> {
    fn add_call(
        &mut self,
        members: &[Participant<'_>],
        has_all_members: bool,
        own_ms: impl Fn(&Participant<'_>) -> f64,
    ) {
        let times = members.iter().map(|member| member.call.ms);
        let shortest_ms = times.clone().fold(f32::INFINITY, f32::min);
        let tie_ms = shortest_ms + TIE_SHARE * (times.fold(0.0, f32::max) - shortest_ms);
        // Of those that waited for nobody, the one with the most work kept the others waiting.
        let last = members.iter().filter(|member| member.call.ms <= tie_ms);
        let Some(last) = last.max_by(|a, b| own_ms(a).total_cmp(&own_ms(b))) else { return };
        let CollectiveCall { key, group, .. } = *last.call;
        let clock = key.clock();
        let transfer_ms = f64::from(shortest_ms);

        let mut wait_ms = 0.0;
        for of_batch in members.chunk_by(|a, b| a.batch == b.batch) {
            let mut batch_wait_ms = 0.0;
            for member in of_batch {
                let its_wait_ms = f64::from(member.call.ms) - transfer_ms;
                batch_wait_ms += its_wait_ms;
                if member.part.clock() == clock {
                    let waits = &mut self.by_chunk[member.batch][member.index];
                    waits.wait_ms += its_wait_ms;
                    waits.transfer_ms += if has_all_members { transfer_ms } else { 0.0 };
                }
            }
            *self.wait_ms.entry((of_batch[0].batch, key)).or_default() += batch_wait_ms;
            wait_ms += batch_wait_ms;
        }

        let collective = self.totals.collectives.entry((key, group)).or_insert_with(|| Collective {
            phase: self.trace.phase(key).into(),
            group: group.map(|group| self.trace.names[group].into()),
            clock,
            calls: 0,
            transfer_ms: 0.0,
            wait_ms: 0.0,
        });
        collective.calls += 1;
        collective.transfer_ms += transfer_ms * members.len() as f64;
        collective.wait_ms += wait_ms;
        if wait_ms > 0.0 {
            let rank = last.part.recording.rank;
            let new = Straggler { rank, caused_wait_ms: 0.0, clock, last_at: 0 };
            let straggler = self.totals.stragglers.entry((clock, rank)).or_insert(new);
            straggler.caused_wait_ms += wait_ms;
            straggler.last_at += 1;
        }
    }

    /// They leave their first call together, so whoever had been in its chunk for less time began it later.
    fn add_late_starts(&mut self, members: &[Participant<'_>]) {
        let time_in_chunk = |member: &Participant<'_>| {
            let chunk = member.part.chunk;
            let is_first = std::ptr::eq(member.call, chunk.collective_calls.first()?);
            let is_on_its_clock = chunk.is_timed() && chunk.total()?.key.clock() == member.call.key.clock();
            let ns = member.call.end_ns.checked_sub(chunk.running_ns.start)?;
            (is_first && is_on_its_clock).then_some(ns as f64 / 1e6)
        };
        let Some(times_ms) = members.iter().map(time_in_chunk).collect::<Option<Vec<_>>>() else { return };
        let mut sorted = times_ms.clone();
        let usual_ms = *sorted.select_nth_unstable_by(times_ms.len() / 2, f64::total_cmp).1;
        for (member, ms) in members.iter().zip(times_ms) {
            self.by_chunk[member.batch][member.index].late_start_ms = (usual_ms - ms).max(0.0);
        }
    }
}
