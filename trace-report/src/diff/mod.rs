//! Whether a change helped, from chunks of like shape in two runs.

mod pairing;
mod repeats;

use std::collections::BTreeMap;

use serde::Serialize;

use self::pairing::pair;
use crate::analysis::batches::{Sample, Samples};
use crate::model::{Clock, Trace};
use crate::statistics::{percent, robust_deviation, t_quantile};

/// The chance of any false verdict in a comparison. It is shared out among the phases.
pub(crate) const FALSE_ALARMS: f64 = 0.01;
const LEAST_PAIRS: usize = 3;
/// Spikes are looked for among this many pairs of neighbouring shapes.
const NEIGHBOURS: usize = 20;
const MAX_SAMPLES: usize = 2000;

/// How a new run differs from a base run.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Both runs' [`Trace::problems`].
    pub problems: Vec<String>,
    /// How many pairs of runs were compared.
    pub run_pairs: usize,
    /// How many pairs of chunks were compared.
    pub matched_chunks: usize,
    /// How many whole chunks the base has.
    pub base_chunks: usize,
    /// How many the new run has.
    pub new_chunks: usize,
    /// How many of both runs' chunks were left out because they are damaged or failed.
    pub left_out_chunks: usize,
    /// A verdict needs the whole interval to be further than this from no change.
    pub threshold_percent: f64,
    /// The phases that both runs have, costliest first.
    pub phases: Vec<PhaseChange>,
    /// Phases that cannot be compared, since on their clock only the base has them.
    pub only_in_base: Vec<String>,
    /// The same for the new run.
    pub only_in_new: Vec<String>,
}

/// How one phase changed. Times are means for one chunk on one rank.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseChange {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// Its time in the base, at the new run's shapes.
    pub base_ms: f64,
    /// Its time in the new run.
    pub new_ms: f64,
    /// The change. There is none to give if the base took no time.
    pub delta_percent: Option<f64>,
    /// The low end of its interval. There is none with fewer than three pairs.
    pub low_percent: Option<f64>,
    /// The high end.
    pub high_percent: Option<f64>,
    /// What the interval shows.
    pub verdict: Verdict,
    /// Its change as a share of that of `chunk.total`, its children's included.
    pub share_of_change_percent: Option<f64>,
    /// The change in its self time.
    pub self_delta_ms: f64,
}

/// What a comparison shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It takes longer.
    Slower,
    /// It takes less time.
    Faster,
    /// No change could be told from noise.
    Same,
}

impl Verdict {
    pub(crate) fn of(interval: Option<(f64, f64)>, threshold: f64) -> Self {
        match interval {
            Some((low, _)) if low > threshold => Self::Slower,
            Some((_, high)) if high < -threshold => Self::Faster,
            _ => Self::Same,
        }
    }
}

#[derive(Clone, Copy)]
struct Pair {
    /// Where its chunks stand in the base and in the new run.
    places: [u32; 2],
    base: f64,
    new: f64,
}

impl Trace {
    /// Compares `new` with this trace. Changes within `threshold_percent` are `same`.
    pub fn diff(&self, new: &Self, threshold_percent: f64) -> Diff {
        let batches = [self.batches(), new.batches()];
        let runs = [self.samples(&batches[0]), new.samples(&batches[1])];
        let matches = pair(&runs[0], &runs[1]);
        let [base_phases, new_phases] = [(self, &runs[0]), (new, &runs[1])].map(|(trace, run)| {
            let named = run.phases.iter().map(|(key, own)| ((key.clock(), trace.phase(*key)), &own[..]));
            named.collect::<BTreeMap<_, _>>()
        });
        let is_shown = |name: &&(Clock, &str)| self.filter.keeps_phase(name.1);
        let only = |own: &BTreeMap<_, _>, other: &BTreeMap<_, _>| {
            own.keys()
                .filter(is_shown)
                .filter(|name| !other.contains_key(*name))
                .map(|name| name.1.into())
                .collect()
        };
        let judged = base_phases.keys().filter(is_shown).filter(|name| new_phases.contains_key(name)).count();
        let confidence = 1.0 - FALSE_ALARMS / judged.max(1) as f64;
        let change = |(&name, &base): (&(Clock, &str), &&[Sample])| {
            let sides = [base, *new_phases.get(&name)?];
            let totals = paired(&runs, sides, &matches, |sample| sample.total_ms);
            let own = paired(&runs, sides, &matches, |sample| sample.self_ms);
            (!totals.is_empty())
                .then(|| PhaseChange::new(name, totals, &own, matches.len(), confidence, threshold_percent))
        };
        let mut phases: Vec<_> = base_phases.iter().filter_map(change).collect();
        share_out(&mut phases);
        phases.retain(|change| self.filter.keeps_phase(&change.phase));
        phases.sort_by(|a, b| a.clock.cmp(&b.clock).then(b.base_ms.total_cmp(&a.base_ms)));
        let problems = [("base", self.problems_in(&batches[0])), ("new", new.problems_in(&batches[1]))];
        Diff {
            problems: problems
                .iter()
                .flat_map(|(side, all)| all.iter().map(move |problem| format!("{side}: {problem}")))
                .collect(),
            run_pairs: 1,
            matched_chunks: matches.len(),
            base_chunks: runs[0].batches.len(),
            new_chunks: runs[1].batches.len(),
            left_out_chunks: runs[0].left_out + runs[1].left_out,
            threshold_percent,
            phases,
            only_in_base: only(&base_phases, &new_phases),
            only_in_new: only(&new_phases, &base_phases),
        }
    }
}

/// A phase's times in the matched chunks where either run has it. The base's is moved to the new
/// chunk's exact shape along the base's own cost model.
fn paired(
    runs: &[Samples<'_>; 2],
    sides: [&[Sample]; 2],
    matches: &[[u32; 2]],
    time: fn(&Sample) -> f32,
) -> Vec<Pair> {
    let model = runs[0].model(sides[0], MAX_SAMPLES, time);
    let pair = |&places: &[u32; 2]| {
        let [base, new] = [0, 1].map(|side| {
            let found = sides[side].binary_search_by_key(&places[side], |sample| sample.batch);
            found.ok().map(|at| f64::from(time(&sides[side][at])))
        });
        let [from, to] = [0, 1].map(|side| runs[side].batches[places[side] as usize].chunk().shape);
        // No cost changes by more than the work does, whatever a poor model says.
        let bounds = [1.0, to.tokens / from.tokens, to.pairs / from.pairs];
        let (least, most) = (bounds.into_iter().fold(1.0, f64::min), bounds.into_iter().fold(1.0, f64::max));
        let ratio = model.as_ref().map(|model| model.expected_ms(&to) / model.expected_ms(&from));
        let ratio = ratio.filter(|ratio| ratio.is_finite()).map_or(1.0, |ratio| ratio.clamp(least, most));
        base.or(new).map(|_| Pair { places, base: base.unwrap_or(0.0) * ratio, new: new.unwrap_or(0.0) })
    };
    let mut pairs: Vec<_> = matches.iter().filter_map(pair).collect();
    let (count, groups) = (pairs.len(), (pairs.len() / NEIGHBOURS).max(1));
    (0..groups)
        .for_each(|group| tame_spikes(&mut pairs[group * count / groups..(group + 1) * count / groups]));
    pairs
}

/// Brings a ratio that is far from the others back to three standard deviations, by shortening the
/// longer time. At most a fifth at each end can be spikes. It works among like shapes, so a change at
/// long context alone is not taken for one.
fn tame_spikes(pairs: &mut [Pair]) {
    let log_ratio = |pair: &Pair| if pair.base == pair.new { 0.0 } else { (pair.new / pair.base).ln() };
    let mut all: Vec<_> = pairs.iter().map(log_ratio).collect();
    all.sort_by(f64::total_cmp);
    let (Some(low), Some(high)) = (all.get(all.len() / 5), all.iter().rev().nth(all.len() / 5)) else {
        return;
    };
    let middle = all[all.len() / 2];
    let reach = 3.0 * robust_deviation(all.iter().map(|ratio| ratio - middle));
    let (low, high) = (low.min(middle - reach), high.max(middle + reach));
    for pair in pairs {
        if log_ratio(pair) > high {
            pair.new = pair.base * high.exp();
        } else if log_ratio(pair) < low {
            pair.base = pair.new / low.exp();
        }
    }
}

/// How far the ratio of the sums may be off. Chunks that ran close together share the machine's mood,
/// so they are taken in blocks, in each run's order, and the widest result stands.
fn margin(mut pairs: Vec<Pair>, confidence: f64) -> Option<f64> {
    let count = Some(pairs.len()).filter(|&count| count >= LEAST_PAIRS)?;
    let base: f64 = pairs.iter().map(|pair| pair.base).sum();
    let ratio = pairs.iter().map(|pair| pair.new).sum::<f64>() / base;
    let blocks = count.isqrt().clamp(8, 20).min(count);
    let variance = |side: usize| {
        pairs.sort_by_key(|pair| pair.places[side]);
        let residual = |block: usize| {
            let pairs = &pairs[block * count / blocks..(block + 1) * count / blocks];
            let (residual, weight) = pairs
                .iter()
                .fold((0.0, 0.0), |sum, pair| (sum.0 + pair.new - ratio * pair.base, sum.1 + pair.base));
            // A heavy block pulls the ratio towards itself, which hides part of its residual.
            residual / (1.0 - weight / base).max(0.05)
        };
        (0..blocks).map(|block| residual(block).powi(2)).sum::<f64>()
    };
    let error = [0, 1].map(variance).into_iter().fold(0.0, f64::max).sqrt() / base;
    Some(t_quantile(confidence, blocks - 1) * error).filter(|margin| margin.is_finite())
}

impl PhaseChange {
    fn new(
        name: (Clock, &str),
        totals: Vec<Pair>,
        own: &[Pair],
        chunks: usize,
        confidence: f64,
        threshold: f64,
    ) -> Self {
        let mean =
            |pairs: &[Pair], time: fn(&Pair) -> f64| pairs.iter().map(time).sum::<f64>() / chunks as f64;
        let (base_ms, new_ms) = (mean(&totals, |pair| pair.base), mean(&totals, |pair| pair.new));
        let delta_percent = percent(new_ms - base_ms, base_ms);
        let interval = delta_percent.zip(margin(totals, confidence));
        let interval =
            interval.map(|(delta, margin)| ((delta - 100.0 * margin).max(-100.0), delta + 100.0 * margin));
        Self {
            phase: name.1.into(),
            clock: name.0,
            base_ms,
            new_ms,
            delta_percent,
            low_percent: interval.map(|(low, _)| low),
            high_percent: interval.map(|(_, high)| high),
            verdict: Verdict::of(interval, threshold),
            share_of_change_percent: None,
            self_delta_ms: mean(own, |pair| pair.new - pair.base),
        }
    }
}

pub(crate) fn share_out(phases: &mut [PhaseChange]) {
    let totals = phases.iter().filter(|change| change.phase == "chunk.total");
    let totals: BTreeMap<_, _> = totals.map(|total| (total.clock, total.new_ms - total.base_ms)).collect();
    for change in phases {
        change.share_of_change_percent =
            totals.get(&change.clock).and_then(|&total| percent(change.new_ms - change.base_ms, total));
    }
}
