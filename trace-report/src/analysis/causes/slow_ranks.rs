//! Finds the ranks that are slower than their peers, in the same chunks.

use std::collections::BTreeMap;
use std::ops::Range;

use super::CauseKind;
use super::evidence::Explainer;
use super::ledger::{Ledger, Loss};
use super::phase_blame::{self, PhaseExcess};
use super::stage::{RankChunk, Stage, StageChunk};
use crate::analysis::cost::some_of;
use crate::model::PhaseKey;
use crate::statistics::{error_of_median, lower_median, median, robust_deviation};

/// A slow rank takes this many times as long as its peers. Less is enough if one phase stands out by more.
const MIN_FACTOR: f64 = 1.1;
const MIN_FACTOR_WITH_PHASE: f64 = 1.04;
pub(super) const MIN_PHASE_FACTOR: f64 = 1.25;
/// A thread that shares its core also runs slower while it has it.
const MIN_CONTENDED_FACTOR: f64 = 1.5;
/// There may be hundreds of ranks, and one of them is always the slowest.
pub(super) const MIN_ERRORS: f64 = 5.0;
const MIN_CHUNKS: usize = 3;
/// A rank may turn slow, so each quarter of a run is looked at too, if it has this many chunks.
const QUARTERS: usize = 4;
const MIN_QUARTER_CHUNKS: usize = 8;
/// The phase is looked for in this many chunks.
pub(super) const EXAMINED_CHUNKS: usize = 32;

/// A rank that is slow, and the chunks that show it best.
struct Suspect {
    factor: f64,
    chunks: Range<usize>,
}

pub(super) fn charge(stage: &mut Stage<'_>, ledger: &mut Ledger) {
    if !stage.id.is_sampled {
        return;
    }
    let suspects = suspects(stage);
    if suspects.is_empty() {
        return;
    }
    let is_peer = |rank: &&RankChunk<'_>| !suspects.contains_key(&rank.rank());
    let peers_ms =
        |chunk: &StageChunk<'_>| median(chunk.ranks.iter().filter(is_peer).map(|rank| rank.left_ms));
    let peers_ms: Vec<_> = stage.chunks.iter().map(peers_ms).collect();
    let explainer = Explainer::new(stage.chunks.iter().flat_map(|chunk| &chunk.ranks).filter(is_peer));
    for (&rank, suspect) in &suspects {
        let examined = some_of(suspect.chunks.clone(), EXAMINED_CHUNKS).into_iter();
        let examined: Vec<_> =
            examined.filter_map(|index| Some((index, part_of(&stage.chunks[index], rank)?))).collect();
        let phases =
            examined.iter().flat_map(|&(index, own)| over_peers(stage, &stage.chunks[index], own, is_peer));
        let phases = phase_blame::summed(phases);
        let phase = phase_blame::blamed(&phases);
        let does_other_work = phase.is_some_and(|phase| phase.usual_ms == 0.0);
        let stands_out =
            suspect.factor >= MIN_FACTOR || phase.is_some_and(|phase| phase.factor() >= MIN_PHASE_FACTOR);
        if !stands_out {
            continue;
        }
        let excesses = examined.iter().map(|&(index, own)| (own, own.left_ms - peers_ms[index]));
        // It may have turned slow only part of the way through.
        let excesses = excesses.filter(|(own, ms)| *ms > own.left_ms * (1.0 - 1.0 / suspect.factor) / 2.0);
        let kind = explainer.explain_most(excesses).unwrap_or(CauseKind::SlowRank);
        let phase = phase.filter(|_| matches!(kind, CauseKind::SlowRank | CauseKind::HostStall));
        stage.slow_ranks.insert(rank);
        for (chunk, peers_ms) in stage.chunks.iter_mut().zip(&peers_ms) {
            // A rank costs the job nothing while its peers are held up for longer.
            let peers_own_ms = median(chunk.ranks.iter().filter(is_peer).map(|peer| peer.own_ms));
            let is_late = part_of(chunk, rank).is_some_and(|own| own.own_ms > peers_own_ms);
            let Some(ms) = take_excess(chunk, rank, suspect.factor, *peers_ms) else { continue };
            if is_late && !does_other_work && !chunk.is_warm_up {
                let factor = Some(phase.map_or(suspect.factor, |phase| phase.factor()));
                let phase = phase.map(|phase| phase.key);
                ledger.add(Loss { rank: Some(rank), phase, factor, ..Loss::new(kind, ms, stage.id, chunk) });
            }
        }
    }
}

fn part_of<'a, 'b>(chunk: &'b StageChunk<'a>, rank: u32) -> Option<&'b RankChunk<'a>> {
    chunk.ranks.binary_search_by_key(&rank, RankChunk::rank).ok().map(|place| &chunk.ranks[place])
}

/// Takes from a rank's time what its slowness explains. `None` if it was not slow in this chunk.
fn take_excess(chunk: &mut StageChunk<'_>, rank: u32, factor: f64, peers_ms: f64) -> Option<f64> {
    let own = chunk.ranks.iter_mut().find(|own| own.rank() == rank)?;
    let expected_ms = (factor - 1.0) * peers_ms;
    // A slow phase is a larger part of some chunks than of others. Far more than that is a stall besides.
    let ms = (own.left_ms - peers_ms).min(2.0 * expected_ms);
    (ms >= expected_ms / 4.0).then(|| {
        own.left_ms -= ms;
        ms
    })
}

fn over_peers<'a>(
    stage: &Stage<'a>,
    chunk: &StageChunk<'a>,
    own: &RankChunk<'a>,
    is_peer: impl Fn(&&RankChunk<'_>) -> bool,
) -> Vec<PhaseExcess> {
    let compare = |key: PhaseKey| {
        let usual_ms = median(chunk.ranks.iter().filter(&is_peer).map(|peer| peer.uncontended_ms(key)));
        PhaseExcess { key, usual_ms, excess_ms: own.uncontended_ms(key) - usual_ms }
    };
    let phases = stage.own_phases(own).into_iter().filter(|_| is_comparable(&own));
    phases.map(compare).filter(|phase| phase.usual_ms.is_finite()).collect()
}

fn suspects(stage: &Stage<'_>) -> BTreeMap<u32, Suspect> {
    let count = stage.chunks.len();
    let mut suspects = slow_in(stage, 0..count);
    if count >= QUARTERS * MIN_QUARTER_CHUNKS {
        for quarter in 0..QUARTERS {
            for (rank, found) in slow_in(stage, quarter * count / QUARTERS..(quarter + 1) * count / QUARTERS)
            {
                let known_factor = suspects.get(&rank).map_or(1.0, |known| known.factor);
                if found.factor >= known_factor * MIN_FACTOR {
                    suspects.insert(rank, found);
                }
            }
        }
    }
    suspects
}

/// A collection or a compile takes time that no counter has, so it leaves too little to go by.
fn is_comparable(rank: &&RankChunk<'_>) -> bool {
    rank.left_ms > 0.0 && (rank.pause.is_none() || rank.is_contended())
}

/// Medians, so that rare spikes make no rank slow.
fn slow_in(stage: &Stage<'_>, chunks: Range<usize>) -> BTreeMap<u32, Suspect> {
    let mut log_ratios = BTreeMap::<u32, Vec<f64>>::new();
    let mut contended_chunks = 0;
    for chunk in
        stage.chunks[chunks.clone()].iter().filter(|chunk| !chunk.is_warm_up && chunk.ranks.len() > 1)
    {
        let comparable = chunk.ranks.iter().filter(is_comparable);
        contended_chunks += usize::from(chunk.ranks.iter().any(RankChunk::is_contended));
        let middle = median(comparable.clone().map(|rank| rank.left_ms.ln()));
        let has_peers = comparable.clone().count() > 1;
        for rank in comparable.filter(|_| has_peers) {
            log_ratios.entry(rank.rank()).or_default().push(rank.left_ms.ln() - middle);
        }
    }
    log_ratios.retain(|_, ratios| ratios.len() >= MIN_CHUNKS);
    let levels: Vec<_> = log_ratios.values().map(|ratios| median(ratios.iter().copied())).collect();
    let deviation =
        |(ratios, level): (&Vec<f64>, &f64)| robust_deviation(ratios.iter().map(|ratio| ratio - level));
    let deviations: Vec<_> = log_ratios.values().zip(&levels).map(deviation).collect();
    let usual_level = lower_median(levels.iter().copied());
    let usual_deviation = median(deviations.iter().copied());
    // Of two ranks, each is as far from their middle as the other, so their errors add up.
    let errors_in_difference = if levels.len() == 2 { 2.0 } else { 1.0 };

    let is_rough = 4 * contended_chunks > chunks.len();
    let least_factor = if is_rough { MIN_CONTENDED_FACTOR } else { MIN_FACTOR_WITH_PHASE };
    let mut slow = BTreeMap::new();
    for (((&rank, ratios), level), deviation) in log_ratios.iter().zip(&levels).zip(deviations) {
        // A few chunks understate their own spread.
        let doubt = errors_in_difference * (1.0 + 4.0 / ratios.len() as f64);
        let error = doubt * error_of_median(deviation.max(usual_deviation), ratios.len());
        let excess = level - usual_level;
        if excess >= least_factor.ln().max(MIN_ERRORS * error) {
            slow.insert(rank, Suspect { factor: excess.exp(), chunks: chunks.clone() });
        }
    }
    slow
}
