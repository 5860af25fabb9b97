//! Finds the time before a chunk in which its request was ready, and nothing ran.

use std::collections::BTreeMap;

use trace_runtime::RequestEvent::{Preempted, Queued, WaitingForKv};

use super::CauseKind::BetweenChunks;
use super::evidence::pause_before;
use super::ledger::{Ledger, Loss};
use super::stage::{RankChunk, Stage, StageChunk};
use crate::analysis::batches::Batch;
use crate::analysis::requests::life::Lives;
use crate::analysis::requests::timeline::Timeline;

/// Scheduling and sampling take some time between any two chunks. A gap is past both of these, unless it was a pause.
const MIN_GAP_MS: f64 = 10.0;
const MIN_GAP_SHARE: f64 = 0.25;

pub(super) fn charge(
    stages: &[Stage<'_>],
    batches: &[Batch<'_>],
    timeline: &Timeline<'_>,
    lives: &Lives<'_>,
    ledger: &mut Ledger,
) {
    let idle_ms = idle_before_each(batches, timeline, lives);
    for stage in stages {
        for (_, chunk) in stage.warm_chunks() {
            let is_first_stage = chunk.ranks[0].rank() == batches[chunk.batch].parts[0].recording.rank;
            let all_idle_ms = if is_first_stage { idle_ms[chunk.batch] } else { 0.0 };
            let timed = &timeline.batches[chunk.batch];
            let batch_ms =
                timed.end_ns.map_or(0, |end_ns| end_ns.saturating_sub(timed.start_ns)) as f64 / 1e6;
            if let Some(loss) = gap(stage, chunk, all_idle_ms, batch_ms) {
                ledger.add(Loss { is_before_chunk: true, ..loss });
            }
        }
    }
}

/// First all ranks may be idle, and then the others may wait for one that begins late.
fn gap(stage: &Stage<'_>, chunk: &StageChunk<'_>, all_idle_ms: f64, batch_ms: f64) -> Option<Loss> {
    let late = chunk.ranks.iter().max_by(|a, b| a.waits.late_start_ms.total_cmp(&b.waits.late_start_ms))?;
    let late_ms = late.waits.late_start_ms;
    // A lone rank's idle time is its late start, where other replicas wait for it.
    let ms = if chunk.ranks.len() > 1 { all_idle_ms + late_ms } else { all_idle_ms.max(late_ms) };
    if ms < MIN_GAP_MS {
        return None;
    }
    let is_one_late = late_ms > all_idle_ms;
    let suspects = chunk.ranks.iter().filter(|rank| !is_one_late || rank.rank() == late.rank());
    let paused =
        |rank: &RankChunk<'_>| Some((pause_before(rank.part.chunk.evidence.as_ref()?, ms)?, rank.rank()));
    if let Some(((kind, ms), rank)) = suspects.filter_map(paused).max_by(|a, b| a.0.1.total_cmp(&b.0.1)) {
        return Some(Loss { rank: Some(rank), ..Loss::new(kind, ms, stage.id, chunk) });
    }
    // A replica that begins late may only have had no request.
    let has_peer_in_time = chunk.ranks.iter().any(|rank| rank.waits.late_start_ms < late_ms / 2.0);
    let ms = if has_peer_in_time { ms } else { all_idle_ms };
    let rank = (is_one_late && has_peer_in_time).then(|| late.rank());
    let is_long = ms >= (MIN_GAP_SHARE * (batch_ms - late_ms)).max(MIN_GAP_MS);
    is_long.then(|| Loss { rank, ..Loss::new(BetweenChunks, ms, stage.id, chunk) })
}

/// For each batch, how long no rank of its replica ran anything although one of its requests was ready.
fn idle_before_each(batches: &[Batch<'_>], timeline: &Timeline<'_>, lives: &Lives<'_>) -> Vec<f64> {
    let ready_ns = ready_times(batches, lives);
    let mut order = Vec::from_iter(0..batches.len());
    order.sort_by_key(|&index| timeline.batches[index].start_ns);
    let mut idle_ms = vec![0.0; batches.len()];
    let mut latest = BTreeMap::<_, (u64, u64)>::new();
    for index in order {
        let timed = &timeline.batches[index];
        let Some(end_ns) = timed.end_ns else { continue };
        let (earlier_step, busy_until_ns) = latest.get(&timed.replica).copied().unwrap_or_default();
        let steps_before = timed.chunk.evidence.as_ref().and_then(|evidence| evidence.steps_before);
        let follows = busy_until_ns > 0 && earlier_step.checked_add(1) == Some(timed.chunk.step);
        if let Some(ready_ns) = ready_ns[index].filter(|_| follows && steps_before.unwrap_or(0) == 0) {
            idle_ms[index] = timed.start_ns.saturating_sub(ready_ns.max(busy_until_ns)) as f64 / 1e6;
        }
        latest.insert(timed.replica, (timed.chunk.step, end_ns.max(busy_until_ns)));
    }
    idle_ms
}

/// For each batch, since when one of its requests could have run, if that is known.
fn ready_times(batches: &[Batch<'_>], lives: &Lives<'_>) -> Vec<Option<u64>> {
    let mut ready = vec![None; batches.len()];
    let mut note =
        |batch: usize, at_ns: u64| ready[batch] = Some(ready[batch].map_or(at_ns, |known| at_ns.min(known)));
    for life in lives.all.iter().filter(|life| life.time_of(Preempted).is_none()) {
        for pair in life.pieces.windows(2).filter(|pair| pair[0].end_tokens() == pair[1].prefix_tokens) {
            note(pair[1].batch, pair[0].start_ns);
        }
        let Some((first, queued_ns)) = life.pieces.first().zip(life.time_of(Queued)) else { continue };
        // Without a count of decode steps, a queued request may have waited for those.
        let counts_steps = batches[first.batch].chunk().evidence.is_some();
        if counts_steps && life.time_of(WaitingForKv).is_none() {
            note(first.batch, queued_ns);
        }
    }
    ready
}
