//! What a card lost while its clock was held down.
//!
//! A busy card is often at its power cap, and work that waits for memory does not slow with the clock. So only an
//! excess over like chunks at full speed is a loss.

use super::CauseKind::GpuThrottle;
use super::ledger::{Ledger, Loss};
use super::stage::{RankChunk, Stage};

const MIN_EXCESS_SHARE: f64 = 0.05;
/// Chunks at full speed that are further away than this did not do the same work.
const MAX_DISTANCE: f64 = 0.5;
/// The clock is read only now and then, so it may have been lower than it says.
const MOST_OVER_CLOCK: f64 = 1.5;
/// NVML's reasons that a healthy card never has: a hardware slowdown, two for heat, and the power brake.
const FAULT_REASONS: u64 = 0x8 | 0x20 | 0x40 | 0x80;

pub(super) fn charge(stage: &mut Stage<'_>, ledger: &mut Ledger) {
    for index in 0..stage.chunks.len() {
        let chunk = &stage.chunks[index];
        if chunk.is_warm_up || chunk.ranks.iter().all(|rank| rank.throttled_to.is_none()) {
            continue;
        }
        let is_near = stage.like.distance(&chunk.shape, chunk.path).is_some_and(|far| far <= MAX_DISTANCE);
        let usual_ms = stage.usual_ms(index).filter(|_| is_near);
        let chunk = &mut stage.chunks[index];
        for place in 0..chunk.ranks.len() {
            let rank = &mut chunk.ranks[place];
            let Some(speed) = rank.throttled_to else { continue };
            let by_clock_ms = rank.left_ms * (1.0 - speed);
            let Some(usual_ms) = usual_ms else {
                // It cannot be told from its shape, and is no stall either.
                rank.left_ms -= by_clock_ms;
                continue;
            };
            let ms = (rank.left_ms - usual_ms).min(MOST_OVER_CLOCK * by_clock_ms);
            if ms >= MIN_EXCESS_SHARE * usual_ms {
                rank.left_ms -= ms;
                let rank = Some(rank.rank());
                ledger.add(Loss { rank, ..Loss::new(GpuThrottle, ms, stage.id, chunk) });
            }
        }
    }
    charge_constant_fault(stage, ledger);
}

/// A fault in most chunks may leave none to compare with.
fn charge_constant_fault(stage: &Stage<'_>, ledger: &mut Ledger) {
    let has_fault = |rank: &RankChunk<'_>| {
        rank.part.chunk.evidence.as_ref().is_some_and(|evidence| evidence.clock_reasons & FAULT_REASONS != 0)
    };
    let faulty = stage.warm_chunks().filter(|(_, chunk)| chunk.ranks.iter().all(has_fault));
    if 2 * faulty.clone().count() > stage.chunks.len() {
        for (_, chunk) in faulty {
            let loss = Loss::new(GpuThrottle, 0.0, stage.id, chunk);
            chunk.ranks.iter().for_each(|rank| ledger.add(Loss { rank: Some(rank.rank()), ..loss }));
        }
    }
}
