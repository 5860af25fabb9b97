//! Finds waits that no one rank is to blame for: a phase whose late rank changes, and replicas with unlike loads.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::CauseKind::{self, UnevenLoad, UnevenPhase};
use super::layer_times::{LayerTimes, layer_times};
use super::ledger::{Ledger, Loss};
use super::stage::{Stage, StageChunk};
use crate::model::{LayerId, PhaseKey};
use crate::statistics::{lower_median, median};

/// A phase is uneven in a layer if one rank takes this many times as long as most do.
const MIN_FACTOR: f64 = 1.4;
/// It must be so in this share of its layers and chunks, or in most chunks of one layer.
const MIN_UNEVEN_SHARE: f64 = 0.25;
const MIN_SAMPLES: usize = 5;
/// Noise makes every phase uneven, so it must also be this many times as uneven as the rest.
const MIN_FACTOR_OVER_REST: f64 = 2.0;
/// Jitter makes any short phase uneven, so the delay must be this share of all the work.
const MIN_DELAY_SHARE: f64 = 0.05;
/// One rank that has this share of the delay is a slow rank.
const ONE_RANK_SHARE: f64 = 0.8;
/// A replica with this many times the others' tokens or pairs has more work.
const MIN_LOAD_FACTOR: f64 = 1.25;

/// One phase in one layer of one chunk.
struct Spread {
    layer: Option<LayerId>,
    typical_ms: f64,
    delay_ms: f64,
    late_rank: u32,
}

impl Spread {
    fn is_uneven(&self) -> bool {
        self.delay_ms > (MIN_FACTOR - 1.0) * self.typical_ms
    }
}

pub(super) fn charge_phases(stage: &Stage<'_>, ledger: &mut Ledger) {
    if stage.chunks.iter().all(|chunk| chunk.ranks.len() < 2) {
        return;
    }
    let by_phase = spreads(&layer_times(stage));
    let mut keys: Vec<_> = by_phase.keys().copied().collect();
    keys.sort_by_key(|key| stage.trace.phase(*key));
    let own_ms: f64 = keys.iter().flat_map(|key| &by_phase[key]).map(|spread| spread.typical_ms).sum();
    for &key in &keys {
        let all = &by_phase[&key];
        let rest = keys.iter().filter(|&&other| other != key).flat_map(|other| &by_phase[other]);
        let uneven = uneven_spreads(all);
        let delay_ms: f64 = uneven.iter().map(|spread| spread.delay_ms).sum();
        let layers: Vec<_> = uneven.iter().map(|spread| spread.layer).collect();
        let in_those_layers = all.iter().filter(|spread| layers.contains(&spread.layer));
        if uneven.is_empty()
            || delay_ms < MIN_DELAY_SHARE * own_ms
            || unevenness(in_those_layers) < MIN_FACTOR_OVER_REST * unevenness(rest)
        {
            continue;
        }
        let rank = main_late_rank(&uneven, delay_ms);
        let kind = if rank.is_some() { CauseKind::SlowRank } else { UnevenPhase };
        let layer = layers[0].filter(|_| layers.iter().all(|layer| *layer == layers[0]));
        let factor = Some(1.0 + median(uneven.iter().map(|spread| spread.delay_ms / spread.typical_ms)));
        ledger.withdraw(stage.id, |loss| loss.kind == CauseKind::SlowChunk && loss.phase == Some(key));
        for (_, chunk) in stage.warm_chunks() {
            // Ranks that did not wait lost nothing.
            let waited_ms = chunk.ranks.iter().map(|rank| rank.waits.wait_ms).fold(0.0, f64::max);
            let ms = (chunk.typical_ms() * delay_ms / own_ms).min(waited_ms);
            if ms > 0.0 {
                ledger.add(Loss {
                    rank,
                    phase: Some(key),
                    layer,
                    factor,
                    ..Loss::new(kind, ms, stage.id, chunk)
                });
            }
        }
    }
}

fn spreads(chunks: &[LayerTimes<'_, '_>]) -> HashMap<PhaseKey, Vec<Spread>> {
    let mut by_phase = HashMap::<_, Vec<_>>::default();
    for chunk in chunks.iter().filter(|chunk| chunk.ranks.len() > 1) {
        for ((key, layer), times) in &chunk.cells {
            let typical_ms = lower_median(times.iter().copied());
            if let Some((ms, late)) = times.iter().zip(&chunk.ranks).max_by(|a, b| a.0.total_cmp(b.0)) {
                let spread =
                    Spread { layer: *layer, typical_ms, delay_ms: ms - typical_ms, late_rank: late.rank() };
                by_phase.entry(*key).or_default().push(spread);
            }
        }
    }
    by_phase
}

/// Those that are uneven, if that is the rule and no rare spike.
fn uneven_spreads(all: &[Spread]) -> Vec<&Spread> {
    let uneven: Vec<_> = all.iter().filter(|spread| spread.is_uneven()).collect();
    if uneven.len() >= MIN_SAMPLES && uneven.len() as f64 >= MIN_UNEVEN_SHARE * all.len() as f64 {
        return uneven;
    }
    let mut by_layer = HashMap::<_, (usize, usize)>::default();
    for spread in all {
        let (uneven, all) = by_layer.entry(spread.layer).or_default();
        *uneven += usize::from(spread.is_uneven());
        *all += 1;
    }
    let is_the_rule = |spread: &&Spread| {
        let (uneven, all) = by_layer[&spread.layer];
        uneven >= MIN_SAMPLES && 4 * uneven >= 3 * all
    };
    uneven.into_iter().filter(is_the_rule).collect()
}

/// The delay as a share of the time. No delay counts for more than its own phase, so that spikes weigh little.
fn unevenness<'a>(spreads: impl Iterator<Item = &'a Spread> + Clone) -> f64 {
    let delay_ms: f64 = spreads.clone().map(|spread| spread.delay_ms.min(spread.typical_ms)).sum();
    delay_ms / spreads.map(|spread| spread.typical_ms).sum::<f64>().max(f64::MIN_POSITIVE)
}

fn main_late_rank(uneven: &[&Spread], delay_ms: f64) -> Option<u32> {
    let mut by_rank = BTreeMap::<u32, f64>::new();
    for spread in uneven {
        *by_rank.entry(spread.late_rank).or_default() += spread.delay_ms;
    }
    by_rank.into_iter().find(|(_, ms)| *ms >= ONE_RANK_SHARE * delay_ms).map(|(rank, _)| rank)
}

pub(super) fn charge_loads(stages: &[Stage<'_>], ledger: &mut Ledger) {
    let mut rounds = BTreeMap::<_, Vec<(&Stage<'_>, &StageChunk<'_>, f64)>>::new();
    for stage in stages {
        for (_, chunk) in stage.warm_chunks() {
            let round = (ledger.round(chunk.batch), stage.id.position);
            rounds.entry(round).or_default().push((stage, chunk, chunk.typical_ms()));
        }
    }
    for mut round in rounds.into_values().filter(|round| round.len() > 1) {
        round.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (stage, heaviest, own_ms) = round[0];
        let has_less_work = |other: &StageChunk<'_>| {
            let (own, other) = (heaviest.shape, other.shape);
            own.tokens >= MIN_LOAD_FACTOR * other.tokens || own.pairs >= MIN_LOAD_FACTOR * other.pairs
        };
        let lighter = round[1..].iter().filter(|(_, other, _)| has_less_work(other));
        let waited_ms = |&(_, other, other_ms): &(_, &StageChunk<'_>, f64)| {
            (own_ms - other_ms).min(lower_median(other.ranks.iter().map(|rank| rank.waits.wait_ms)))
        };
        // What the average other replica waited.
        let ms = lighter.map(waited_ms).sum::<f64>() / (round.len() - 1) as f64;
        if ms >= own_ms * (1.0 - 1.0 / MIN_LOAD_FACTOR) {
            let loss = Loss::new(UnevenLoad, ms, stage.id, heaviest);
            heaviest.ranks.iter().for_each(|rank| ledger.add(Loss { rank: Some(rank.rank()), ..loss }));
        }
    }
}
