//! Finds the replicas that are slower than others, in chunks of like shape. Their loads may differ.

use std::collections::BTreeSet;

use super::CauseKind;
use super::evidence::Explainer;
use super::ledger::{Ledger, Loss};
use super::phase_blame::{self, PhaseExcess};
use super::slow_ranks::{EXAMINED_CHUNKS, MIN_ERRORS, MIN_PHASE_FACTOR};
use super::stage::{Stage, StageChunk};
use crate::analysis::cost::like_chunks::MIN_CHUNKS;
use crate::analysis::cost::some_of;
use crate::statistics::{error_of_median, median, robust_deviation};

/// A slow replica takes this many times as long. Less is enough if one phase stands out.
const MIN_FACTOR: f64 = 1.15;
const MIN_FACTOR_WITH_PHASE: f64 = 1.05;
/// Each replica is compared with this many others, in this many chunks.
const PEERS: usize = 5;
const COMPARED_CHUNKS: usize = 100;
/// Chunks that are further apart than this did not do the same work.
const MAX_DISTANCE: f64 = 0.25;

pub(super) fn charge(stages: &mut [Stage<'_>], ledger: &mut Ledger) {
    for index in 0..stages.len() {
        let stage = &stages[index];
        let others =
            stages[index + 1..].iter().chain(&stages[..index]).filter(|other| are_peers(stage, other));
        let compared =
            some_of(others, PEERS).into_iter().filter_map(|peer| Some((slowdown(stage, peer)?, peer)));
        let mut compared: Vec<_> = compared.collect();
        compared.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some(&(factor, peer)) = compared.get(compared.len().saturating_sub(1) / 2) else { continue };
        if factor < MIN_FACTOR_WITH_PHASE {
            continue;
        }
        let examined = some_of(like_those_of(stage, peer), EXAMINED_CHUNKS);
        let excess_ms = |chunk: &StageChunk<'_>| chunk.typical_ms() * (1.0 - 1.0 / factor);
        let excesses = examined.iter().map(|(_, chunk)| (&chunk.ranks[0], excess_ms(chunk)));
        let kind = Explainer::of_stage(peer).explain_most(excesses).unwrap_or(CauseKind::SlowRank);
        let phases =
            phase_blame::summed(examined.iter().flat_map(|(_, chunk)| over_peer(stage, chunk, peer)));
        let phase = phase_blame::blamed(&phases)
            .filter(|_| matches!(kind, CauseKind::SlowRank | CauseKind::HostStall));
        if factor < MIN_FACTOR && !phase.is_some_and(|phase| phase.factor() >= MIN_PHASE_FACTOR) {
            continue;
        }
        for (_, chunk) in stage.warm_chunks() {
            let loss = Loss {
                phase: phase.map(|phase| phase.key),
                factor: Some(phase.map_or(factor, |phase| phase.factor())),
                ..Loss::new(kind, excess_ms(chunk), stage.id, chunk)
            };
            chunk.ranks.iter().for_each(|rank| ledger.add(Loss { rank: Some(rank.rank()), ..loss }));
        }
        let stage = &mut stages[index];
        for rank in stage.chunks.iter_mut().flat_map(|chunk| &mut chunk.ranks) {
            rank.left_ms /= factor;
            stage.slow_ranks.insert(rank.part.recording.rank);
        }
    }
}

fn are_peers(stage: &Stage<'_>, other: &Stage<'_>) -> bool {
    let cards =
        |stage: &Stage<'_>| -> BTreeSet<String> { stage.chunks[0].ranks[0].part.recording.cards.clone() };
    stage.id.is_sampled
        && other.id.is_sampled
        && (stage.id.position, stage.id.clock) == (other.id.position, other.id.clock)
        && cards(stage) == cards(other)
}

fn like_those_of<'a, 'b>(stage: &'b Stage<'a>, peer: &Stage<'_>) -> Vec<(usize, &'b StageChunk<'a>)> {
    let mut chunks = some_of(stage.ordinary_chunks(), COMPARED_CHUNKS);
    chunks.retain(|(_, chunk)| {
        peer.like.distance(&chunk.shape, chunk.path).is_some_and(|far| far <= MAX_DISTANCE)
    });
    chunks
}

/// How many times as long the stage takes as its peer. It is 1 unless it is surely slower, and `None` if they did
/// too little of the same work.
fn slowdown(stage: &Stage<'_>, peer: &Stage<'_>) -> Option<f64> {
    let log_ratio = |(index, chunk): (usize, &StageChunk<'_>)| {
        let ms = chunk.typical_ms() / stage.pace_at(index);
        Some((ms / peer.like.usual_ms(&chunk.shape, chunk.path)?).ln()).filter(|ratio| ratio.is_finite())
    };
    let ratios: Vec<_> = like_those_of(stage, peer).into_iter().filter_map(log_ratio).collect();
    let level = median(ratios.iter().copied());
    let deviation = robust_deviation(ratios.iter().map(|ratio| ratio - level));
    // The peer's usual times have errors of their own.
    let error = 2f64.sqrt() * error_of_median(deviation, ratios.len().min(peer.chunks.len()));
    (ratios.len() >= MIN_CHUNKS).then(|| if level >= MIN_ERRORS * error { level.exp() } else { 1.0 })
}

fn over_peer(stage: &Stage<'_>, chunk: &StageChunk<'_>, peer: &Stage<'_>) -> Vec<PhaseExcess> {
    let compare = |key| {
        let usual_ms = peer.usual_self_ms(key, chunk);
        PhaseExcess { key, usual_ms, excess_ms: stage.usual_self_ms(key, chunk) - usual_ms }
    };
    stage.own_phases(&chunk.ranks[0]).into_iter().map(compare).collect()
}
