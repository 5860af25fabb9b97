//! What a stage lost by getting slower with time.

use super::CauseKind;
use super::evidence::Explainer;
use super::ledger::{Ledger, Loss};
use super::phase_blame::{self, PhaseExcess};
use super::stage::{Stage, StageChunk};
use crate::analysis::cost::pace::Pace;
use crate::model::PhaseKey;
use crate::statistics::median;

/// This many chunks at each end of the run show what changed.
const END_CHUNKS: usize = 16;

pub(super) fn charge(stage: &mut Stage<'_>, ledger: &mut Ledger) {
    if !stage.id.is_sampled && stage.waits_for_others {
        return;
    }
    let points: Vec<_> = stage.chunks.iter().map(|chunk| chunk.point(chunk.typical_ms())).collect();
    let Some(pace) = Pace::find(&points, &stage.like) else { return };
    let factor = pace.at_end();
    let count = END_CHUNKS.min(stage.chunks.len() / 4);
    let (early, late) = (&stage.chunks[..count], &stage.chunks[stage.chunks.len() - count..]);
    let excesses = late.iter().map(|chunk| (&chunk.ranks[0], chunk.typical_ms() * (1.0 - 1.0 / factor)));
    let explainer = Explainer::new(early.iter().flat_map(|chunk| &chunk.ranks));
    let kind = explainer.explain_most(excesses).unwrap_or(CauseKind::Drift);
    let has_phase = stage.id.is_sampled && matches!(kind, CauseKind::Drift | CauseKind::HostStall);
    let phase = has_phase.then(|| slowed_phase(stage, early, late)).flatten();

    for (index, chunk) in stage.warm_chunks().filter(|(index, _)| pace.at(*index) > 1.02) {
        let ms = chunk.typical_ms() * (1.0 - 1.0 / pace.at(index));
        let loss = Loss { phase, factor: Some(factor), ..Loss::new(kind, ms, stage.id, chunk) };
        let explained: Vec<_> =
            chunk.ranks.iter().filter(|rank| explainer.explain(rank, ms) == Some(kind)).collect();
        explained.iter().for_each(|rank| ledger.add(Loss { rank: Some(rank.rank()), ..loss }));
        if explained.is_empty() {
            ledger.add(loss);
        }
    }
    stage.pace = Some(pace);
    stage.learn_usual_times();
}

fn slowed_phase(stage: &Stage<'_>, early: &[StageChunk<'_>], late: &[StageChunk<'_>]) -> Option<PhaseKey> {
    let compare = |key: PhaseKey| {
        let middle_ms = median(late.iter().map(|chunk| stage.usual_self_ms(key, chunk)));
        let ratio = |chunk: &StageChunk<'_>| chunk.typical_self_ms(key) / stage.usual_self_ms(key, chunk);
        let [early_ms, late_ms] = [early, late]
            .map(|chunks| middle_ms * median(chunks.iter().map(ratio).filter(|ratio| ratio.is_finite())));
        PhaseExcess { key, usual_ms: early_ms, excess_ms: late_ms - early_ms }
    };
    let phases = stage.own_phases(&late.first()?.ranks[0]).into_iter().map(compare);
    let phases: Vec<_> = phases.filter(|phase| phase.excess_ms.is_finite()).collect();
    phase_blame::blamed(&phases).map(|phase| phase.key)
}
