//! Finds the chunks that took much longer than like chunks, and says why if the evidence does.

use foldhash::HashMap;

use super::CauseKind::{self, Compile, HostStall};
use super::evidence::Explainer;
use super::ledger::{Ledger, Loss};
use super::phase_blame::{self, PhaseExcess};
use super::slow_chunks::SlowChunk;
use super::stage::{RankChunk, Stage, StageChunk};
use crate::analysis::cost::like_chunks::LikeChunks;
use crate::model::{LayerId, PhaseKey};
use crate::statistics::{lower_median, median, robust_deviation};

/// A chunk must be past both of these: a share of its usual time, and standard deviations.
struct Bar(f64, f64);

/// For a loss that the evidence explains, for the list of slow chunks, and for a loss that nothing explains.
const EXPLAINED: Bar = Bar(0.15, 4.0);
const LISTED: Bar = Bar(0.25, 4.0);
const UNEXPLAINED: Bar = Bar(0.5, 6.0);
/// Stalls at new sizes are taken for compiles if chance would put them there less often than this.
const MAX_CHANCE: f64 = 1e-3;

/// How a chunk compares with like chunks, on the rank that took longest.
struct Stall<'a, 'b> {
    index: usize,
    rank: &'b RankChunk<'a>,
    usual_ms: f64,
    /// Without what has been explained already.
    own_excess_ms: f64,
    transfer_excess_ms: f64,
    /// The part of `own_excess_ms` that its shape or the stage's pace may explain.
    doubt_ms: f64,
}

impl Stall<'_, '_> {
    fn excess_ms(&self) -> f64 {
        self.own_excess_ms + self.transfer_excess_ms
    }

    fn is_in_transfer(&self) -> bool {
        self.transfer_excess_ms > self.own_excess_ms
    }

    fn sure_share(&self) -> f64 {
        (self.excess_ms() - self.doubt_ms) / (self.usual_ms + self.doubt_ms)
    }
}

/// How the excesses of ordinary chunks are spread.
struct Noise {
    middle: f64,
    deviation: f64,
}

impl Noise {
    fn new(stalls: &[Stall<'_, '_>]) -> Self {
        let shares = stalls.iter().map(|stall| stall.excess_ms() / stall.usual_ms);
        let middle = median(shares.clone());
        // A few chunks understate their own spread.
        let doubt = 1.0 + 5.0 / stalls.len() as f64;
        Self { middle, deviation: doubt * robust_deviation(shares.map(|share| share - middle)) }
    }

    fn is_passed(&self, share: f64, Bar(least_share, deviations): Bar) -> bool {
        share >= self.middle.max(0.0) + least_share.max(deviations * self.deviation)
    }
}

/// Returns the chunks that were slow for their shape, for any reason.
pub(super) fn charge(stage: &Stage<'_>, ledger: &mut Ledger) -> Vec<SlowChunk> {
    let transfer_ms =
        |chunk: &StageChunk<'_>| lower_median(chunk.ranks.iter().map(|rank| rank.waits.transfer_ms));
    let with_transfer = stage.warm_chunks().map(|(_, chunk)| chunk.point(transfer_ms(chunk)));
    let transfers = LikeChunks::new(with_transfer.filter(|point| point.ms > 0.0));
    let mut stalls: Vec<_> =
        (0..stage.chunks.len()).filter_map(|index| compare(stage, index, &transfers)).collect();
    let noise = Noise::new(&stalls);
    let paused_share = |stall: &Stall<'_, '_>| {
        longest_pause(&stage.chunks[stall.index]).map_or(0.0, |(_, ms)| ms) / stall.usual_ms
    };
    stalls
        .retain(|stall| noise.is_passed(stall.excess_ms() / stall.usual_ms + paused_share(stall), EXPLAINED));
    for stall in &mut stalls {
        stall.doubt_ms = doubt_ms(stage, stall.index).min(stall.own_excess_ms.max(0.0));
    }

    let explainer = Explainer::of_stage(stage);
    let mut losses = Vec::new();
    let mut listed = Vec::new();
    for stall in &stalls {
        let chunk = &stage.chunks[stall.index];
        let loss = explained(stage, stall, &explainer);
        let is_loss = match loss.kind {
            CauseKind::SlowChunk if !stage.id.is_sampled && stage.waits_for_others => false,
            CauseKind::SlowChunk => noise.is_passed(stall.sure_share(), UNEXPLAINED),
            _ => noise.is_passed(stall.sure_share(), EXPLAINED),
        };
        losses.extend(is_loss.then_some((stall.index, loss)));
        if noise.is_passed(stall.sure_share() + paused_share(stall), LISTED) {
            let pause = longest_pause(chunk).filter(|(_, ms)| *ms > stall.excess_ms());
            listed.push((stall, pause, loss.kind));
        }
    }
    let has_compiles = infer_compiles(stage, &mut losses);
    for (index, loss) in &losses {
        if !stage.chunks[*index].is_warm_up || (has_compiles && loss.is_inferred) {
            ledger.add(*loss);
        }
    }
    let describe = |(stall, pause, kind): (&Stall<'_, '_>, Option<(&RankChunk<'_>, f64)>, CauseKind)| {
        let charged = losses
            .binary_search_by_key(&stall.index, |(index, _)| *index)
            .map_or(kind, |at| losses[at].1.kind);
        let (rank, cause, excess_ms) = match pause {
            Some((paused, ms)) => (paused, paused.pause?.0, ms + stall.excess_ms().max(0.0)),
            None => (stall.rank, charged, stall.excess_ms()),
        };
        let phase = phase_blame::largest(&phase_excesses(stage, stall, rank))?;
        Some(SlowChunk::new(stage, &stage.chunks[stall.index], rank, cause, excess_ms, phase))
    };
    listed.into_iter().filter_map(describe).collect()
}

fn longest_pause<'a, 'b>(chunk: &'b StageChunk<'a>) -> Option<(&'b RankChunk<'a>, f64)> {
    chunk.ranks.iter().filter_map(|rank| Some((rank, rank.pause?.1))).max_by(|a, b| a.1.total_cmp(&b.1))
}

/// `None` if nothing is usual for it.
fn compare<'a, 'b>(stage: &'b Stage<'a>, index: usize, transfers: &LikeChunks) -> Option<Stall<'a, 'b>> {
    let chunk = &stage.chunks[index];
    let usual_own_ms = stage.usual_ms(index)?;
    let rank = chunk.ranks.iter().max_by(|a, b| a.left_ms.total_cmp(&b.left_ms))?;
    let own_ms = if stage.id.is_sampled { rank.left_ms } else { chunk.typical_ms() };
    let transfer_ms = rank.waits.transfer_ms;
    let usual_transfer_ms =
        transfers.usual_ms(&chunk.shape, chunk.path).unwrap_or(transfer_ms).min(transfer_ms);
    // A pause inside a collective makes it long on every rank.
    let paused_ms = longest_pause(chunk).map_or(0.0, |(_, ms)| ms);
    Some(Stall {
        index,
        rank,
        usual_ms: usual_own_ms + usual_transfer_ms,
        own_excess_ms: own_ms - usual_own_ms,
        transfer_excess_ms: (transfer_ms - usual_transfer_ms - paused_ms).max(0.0),
        doubt_ms: 0.0,
    })
}

fn doubt_ms(stage: &Stage<'_>, index: usize) -> f64 {
    let chunk = &stage.chunks[index];
    let most_ms = stage.like.most_ms(&chunk.point(chunk.typical_ms() / stage.pace_at(index)));
    let pace = stage.pace.as_ref().map_or(1.0, |pace| pace.soon_after(index));
    most_ms.zip(stage.usual_ms(index)).map_or(0.0, |(most_ms, usual_ms)| most_ms * pace - usual_ms)
}

fn explained(stage: &Stage<'_>, stall: &Stall<'_, '_>, explainer: &Explainer) -> Loss {
    let chunk = &stage.chunks[stall.index];
    let ms = stall.excess_ms();
    // A long transfer, or a long total with no spans, is long on every rank.
    let is_shared = stall.is_in_transfer() || !stage.id.is_sampled;
    let suspects = chunk.ranks.iter().filter(|rank| is_shared || rank.rank() == stall.rank.rank());
    let reason =
        suspects.filter_map(|rank| Some((explainer.explain(rank, ms)?, rank))).min_by_key(|(kind, _)| *kind);
    let (kind, rank) = reason.unwrap_or((CauseKind::SlowChunk, stall.rank));
    let is_on_all_ranks = is_shared || rank.left_ms - chunk.typical_ms() < ms / 2.0;
    let names_rank = reason.is_some() || chunk.ranks.len() == 1 || !is_on_all_ranks;
    let mut loss = Loss { rank: names_rank.then(|| rank.rank()), ..Loss::new(kind, ms, stage.id, chunk) };
    // A collection or a compile is no fault of the phase that it fell in.
    if stage.id.is_sampled && matches!(kind, CauseKind::SlowChunk | HostStall) {
        let phase = phase_blame::blamed(&phase_excesses(stage, stall, rank));
        loss.phase = phase.map(|phase| phase.key);
        loss.layer = phase.and_then(|phase| stalled_layer(rank, phase));
    }
    loss
}

fn phase_excesses(stage: &Stage<'_>, stall: &Stall<'_, '_>, rank: &RankChunk<'_>) -> Vec<PhaseExcess> {
    let chunk = &stage.chunks[stall.index];
    let compare = |key: PhaseKey| {
        let usual_ms = stage.usual_self_ms(key, chunk) * stage.pace_at(stall.index);
        PhaseExcess { key, usual_ms, excess_ms: rank.self_ms(key) - usual_ms }
    };
    if stall.is_in_transfer() && rank.pause.is_none() {
        let calls = rank.part.costs().map(|cost| cost.key).filter(|key| stage.trace.is_collective(*key));
        return calls.map(compare).collect();
    }
    stage.own_phases(rank).into_iter().map(compare).collect()
}

/// That of the phase's longest span, if that span alone has most of the excess.
fn stalled_layer(rank: &RankChunk<'_>, phase: PhaseExcess) -> Option<LayerId> {
    let cost = rank.part.costs().find(|cost| cost.key == phase.key)?;
    let (longest_ms, layer) = cost.longest;
    let usual_span_ms = phase.usual_ms / f64::from(cost.count);
    layer.filter(|_| f64::from(longest_ms) - usual_span_ms >= 0.75 * phase.excess_ms)
}

/// Not every compiler reports itself. Stalls in the first chunk of each size, and never again at that size, are its mark.
fn infer_compiles(stage: &Stage<'_>, losses: &mut [(usize, Loss)]) -> bool {
    let size = |index: usize| stage.chunks[index].shape.tokens as u64;
    let mut by_size = HashMap::<u64, Vec<usize>>::default();
    (0..stage.chunks.len()).for_each(|index| by_size.entry(size(index)).or_default().push(index));
    let is_first = |index: usize| by_size[&size(index)][0] == index;
    // A size that comes only once is always a first.
    let is_telling = |index: &usize| by_size[&size(*index)].len() > 1 && !stage.chunks[*index].is_warm_up;
    let is_unexplained = |loss: &Loss| matches!(loss.kind, CauseKind::SlowChunk | HostStall);

    let all: Vec<_> = (0..stage.chunks.len()).filter(is_telling).collect();
    let share_of_firsts = all.iter().filter(|&&index| is_first(index)).count() as f64 / all.len() as f64;
    let stalled = losses.iter().filter(|(index, loss)| is_telling(index) && is_unexplained(loss));
    let firsts = stalled.clone().filter(|(index, _)| is_first(*index)).count();
    let is_pattern =
        firsts >= 3 && 5 * firsts >= 4 * stalled.count() && share_of_firsts.powf(firsts as f64) < MAX_CHANCE;
    for (_, loss) in
        losses.iter_mut().filter(|(index, loss)| is_pattern && is_first(*index) && is_unexplained(loss))
    {
        *loss = Loss { kind: Compile, is_inferred: true, ..*loss };
    }
    is_pattern
}
