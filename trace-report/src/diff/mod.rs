//! Whether a change helped: in chunks of like shape, and in the workload as a whole.

mod causes;
mod paired_times;
mod pairing;
mod repeats;
mod run;
mod served;
mod workload;

use std::collections::BTreeMap;

use serde::Serialize;
use trace_runtime::__private::schema::phase;

use crate::analysis::batches::AllBatches;
use crate::analysis::causes::Cause;
use crate::analysis::problems;
use crate::analysis::setup::{Setup, SetupChange};
use crate::model::{Clock, Trace};
use crate::statistics::percent;
use paired_times::{Pair, Side, margin, paired_times};
use pairing::{Match, match_shapes};
use run::{PhaseName, Run};
pub use served::Served;
use served::{Service, records_queueing};
pub use workload::{Unlike, Workload, WorkloadVerdict};

/// The chance of any false verdict in a comparison. It is divided among the phases.
const FALSE_ALARM_RATE: f64 = 0.01;

/// How a new run differs from a base run.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// Both runs' [`Trace::problems`].
    pub problems: Vec<String>,
    /// What the runs state differently of their engine, model, layout and card.
    pub setup_changes: Vec<SetupChange>,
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
    /// How many were left out because a kernel capture slowed them.
    pub captured_chunks: usize,
    /// A verdict needs the whole interval to be further than this from no change.
    pub threshold_percent: f64,
    /// How long each run took to serve its prompts.
    pub workload: Workload,
    /// What is wrong with the new run that was not, or was far less, with the base.
    pub causes: Vec<Cause>,
    /// The phases that both runs have, costliest first.
    pub phases: Vec<PhaseChange>,
    /// Phases that cannot be compared, since on their clock only the base has them.
    pub only_in_base: Vec<String>,
    /// The same for the new run.
    pub only_in_new: Vec<String>,
    /// Whether the filter keeps `chunk.total`, so that the question is not about some phases alone.
    #[serde(skip)]
    pub(crate) is_about_whole_chunks: bool,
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
    /// For a collective that was matched across ranks in both runs: its waiting in the base. Its other figures
    /// are then of the transfer alone.
    pub base_wait_ms: Option<f64>,
    /// The same in the new run.
    pub new_wait_ms: Option<f64>,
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
    fn of(interval: Option<(f64, f64)>, threshold: f64) -> Self {
        match interval {
            Some((low, _)) if low > threshold => Self::Slower,
            Some((_, high)) if high < -threshold => Self::Faster,
            _ => Self::Same,
        }
    }
}

impl Trace {
    /// Compares `new` with this trace. Changes within `threshold_percent` are `same`.
    pub fn diff(&self, new: &Self, threshold_percent: f64) -> Diff {
        let base_batches = AllBatches::new(self);
        let new_batches = AllBatches::new(new);
        let base_run = Run::new(self, &base_batches);
        let new_run = Run::new(new, &new_batches);

        let is_shown = |(_, phase): &&PhaseName<'_>| self.filter.keeps_phase(phase);
        let in_both = base_run.phases.keys().filter(|name| new_run.phases.contains_key(name));
        let comparison = Comparison {
            base: &base_run,
            new: &new_run,
            matches: match_shapes(&base_run.shapes(), &new_run.shapes()),
            confidence: 1.0 - FALSE_ALARM_RATE / in_both.clone().filter(is_shown).count().max(1) as f64,
            threshold_percent,
        };
        let mut phases: Vec<_> = in_both.filter_map(|&name| comparison.change(name)).collect();
        set_shares_of_change(&mut phases);
        phases.retain(|change| self.filter.keeps_phase(&change.phase));
        phases.sort_by(|a, b| a.clock.cmp(&b.clock).then(b.base_ms.total_cmp(&a.base_ms)));

        let only_in = |own: &Run<'_>, other: &Run<'_>| {
            let names = own.phases.keys().filter(is_shown).filter(|name| !other.phases.contains_key(*name));
            names.map(|(_, phase)| phase.to_string()).collect()
        };
        let mut problems = Vec::new();
        for (side, trace, batches) in [("base", self, &base_batches), ("new", new, &new_batches)] {
            problems.extend(
                problems::sentences(trace, batches.sampled())
                    .iter()
                    .map(|problem| format!("{side}: {problem}")),
            );
        }
        let counts_queueing = records_queueing(self) && records_queueing(new);
        let base_service = Service::new(self, &base_batches.all, counts_queueing);
        let new_service = Service::new(new, &new_batches.all, counts_queueing);
        Diff {
            problems,
            setup_changes: Setup::of(self).changes_to(&Setup::of(new)),
            run_pairs: 1,
            matched_chunks: comparison.matches.len(),
            base_chunks: base_run.samples.batches.len(),
            new_chunks: new_run.samples.batches.len(),
            left_out_chunks: base_run.samples.left_out + new_run.samples.left_out,
            captured_chunks: base_run.samples.captured + new_run.samples.captured,
            threshold_percent,
            workload: Workload::new(
                base_service,
                new_service,
                comparison.paired_percent(),
                threshold_percent,
            ),
            causes: causes::added(&base_run.causes, &new_run.causes),
            phases,
            only_in_base: only_in(&base_run, &new_run),
            only_in_new: only_in(&new_run, &base_run),
            is_about_whole_chunks: self.filter.keeps_phase(phase::CHUNK_TOTAL),
        }
    }
}

struct Comparison<'a> {
    base: &'a Run<'a>,
    new: &'a Run<'a>,
    matches: Vec<Match>,
    confidence: f64,
    threshold_percent: f64,
}

impl<'a> Comparison<'a> {
    fn paired_percent(&self) -> f64 {
        let in_base = self.base.share_of_time(self.matches.iter().map(|found| found.base));
        let in_new = self.new.share_of_time(self.matches.iter().map(|found| found.new));
        (100.0 * in_base.min(in_new)).min(100.0)
    }

    /// `None` if the phase is in no matched batch.
    fn change(&self, name @ (clock, phase): PhaseName<'a>) -> Option<PhaseChange> {
        let (in_base, in_new) = (&self.base.phases[&name], &self.new.phases[&name]);
        let (mut base, mut new) = (self.base.side(in_base), self.new.side(in_new));
        let splits = in_base.split.as_ref().zip(in_new.split.as_ref());
        if let Some((base_split, new_split)) = splits {
            base = Side { samples: &base_split.transfers, ..base };
            new = Side { samples: &new_split.transfers, ..new };
        }
        let total_times = paired_times(base, new, &self.matches, |sample| sample.total_ms);
        if total_times.is_empty() {
            return None;
        }
        let self_times = paired_times(base, new, &self.matches, |sample| sample.self_ms);
        let per_chunk = |pairs: &[Pair], ms: fn(&Pair) -> f64| {
            pairs.iter().map(ms).sum::<f64>() / self.matches.len() as f64
        };
        let base_ms = per_chunk(&total_times, |pair| pair.base_ms);
        let new_ms = per_chunk(&total_times, |pair| pair.new_ms);
        let delta_percent = percent(new_ms - base_ms, base_ms);
        let interval = delta_percent
            .zip(margin(total_times, self.confidence))
            .map(|(delta, margin)| ((delta - 100.0 * margin).max(-100.0), delta + 100.0 * margin));
        let (low_percent, high_percent) = interval.unzip();
        Some(PhaseChange {
            phase: phase.into(),
            clock,
            base_ms,
            new_ms,
            delta_percent,
            low_percent,
            high_percent,
            verdict: Verdict::of(interval, self.threshold_percent),
            share_of_change_percent: None,
            self_delta_ms: per_chunk(&self_times, |pair| pair.new_ms - pair.base_ms),
            base_wait_ms: splits.map(|(split, _)| split.mean_wait_ms),
            new_wait_ms: splits.map(|(_, split)| split.mean_wait_ms),
        })
    }
}

fn set_shares_of_change(phases: &mut [PhaseChange]) {
    let totals = phases.iter().filter(|change| change.phase == phase::CHUNK_TOTAL);
    let totals: BTreeMap<_, _> = totals.map(|total| (total.clock, total.new_ms - total.base_ms)).collect();
    for change in phases {
        change.share_of_change_percent =
            totals.get(&change.clock).and_then(|&total| percent(change.new_ms - change.base_ms, total));
    }
}
