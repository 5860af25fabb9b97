//! What a report shows, in plain words. Every figure here stands in one of its tables too.

use std::collections::BTreeMap;

use serde::Serialize;
use trace_report::__private::median;
use trace_report::{Clock, PhaseSummary, Report};

use super::figures::{counted, is_collective, ms, owner, time_on};

/// Less of the chunks' time than this is not worth a sentence.
const NOTABLE_SHARE: f64 = 0.02;

#[derive(Serialize)]
pub(crate) struct Finding {
    kind: &'static str,
    pub(super) text: String,
}

/// The report's figures on the clock that tells most: the GPU's, if there is one.
struct Figures<'a> {
    report: &'a Report,
    clock: Clock,
}

pub(crate) fn findings(report: &Report) -> Vec<Finding> {
    let figures = Figures { report, clock: report.phases.first().map_or(Clock::Host, |phase| phase.clock) };
    let all = [
        ("request", figures.request()),
        ("failures", figures.failures()),
        ("costliest_phase", figures.costliest()),
        ("growth", figures.growth()),
        ("straggler", figures.straggler()),
        ("slow_layer", figures.slow_layer()),
        ("launch_bound", figures.launch_bound()),
        ("slow_chunk", figures.slow_chunk()),
        ("planner", figures.planner()),
        ("uncovered", figures.uncovered()),
    ];
    all.into_iter().filter_map(|(kind, text)| Some(Finding { kind, text: text? })).collect()
}

impl<'a> Figures<'a> {
    fn on_clock(&self, phases: &'a [PhaseSummary]) -> impl Iterator<Item = &'a PhaseSummary> + use<'a> {
        let clock = self.clock;
        phases.iter().filter(move |phase| phase.clock == clock)
    }

    fn is_notable(&self, ms: f64) -> bool {
        let all_ms = || self.on_clock(&self.report.phases).map(|phase| phase.self_ms).sum();
        ms > 0.0
            && ms >= NOTABLE_SHARE * self.report.chunk_ms.get(&self.clock).copied().unwrap_or_else(all_ms)
    }

    fn of_chunks(&self, self_ms: f64) -> String {
        let share = self
            .report
            .chunk_ms
            .get(&self.clock)
            .map(|all| format!(", {:.0}% of the chunks'", 100.0 * self_ms / all));
        share.map_or_else(
            || format!("{} ms of {}", ms(self_ms), time_on(self.clock)),
            |share| format!("{} ms{share} {}", ms(self_ms), time_on(self.clock)),
        )
    }

    fn request(&self) -> Option<String> {
        let path = self.report.request.as_ref()?;
        let (all, shared) = (path.chunks.len(), path.chunks.iter().filter(|chunk| chunk.shared).count());
        let alone = format!("{} alone, for {} ms", all - shared, ms(path.alone_ms));
        let shared = (shared > 0).then(|| {
            format!(
                ", and {shared} shared with other requests, for {} ms. Every figure is of whole batches",
                ms(path.shared_ms)
            )
        });
        Some(format!("The request ran in {}: {alone}{}.", counted(all, "chunk"), shared.unwrap_or_default()))
    }

    fn failures(&self) -> Option<String> {
        let failing = self.report.phases.iter().filter(|phase| phase.failed > 0);
        // Of those that failed equally often, the cheapest is the innermost, where the error began.
        let most = failing.clone().max_by_key(|phase| phase.failed)?;
        let all = failing.map(|phase| phase.failed).sum();
        let share = if most.failed < all { format!(", {} of them", most.failed) } else { String::new() };
        Some(format!("{} failed{share} in {}.", counted(all, "span"), most.phase))
    }

    fn costliest(&self) -> Option<String> {
        let probes = self.on_clock(&self.report.phases).filter(|phase| phase.phase != "chunk.total");
        let top = probes.max_by(|a, b| a.self_ms.total_cmp(&b.self_ms))?;
        Some(format!("{} has the most self time: {}.", top.phase, self.of_chunks(top.self_ms)))
    }

    fn growth(&self) -> Option<String> {
        let fastest = self.report.growth.first()?;
        let ranges = &self.report.by_prefix;
        let chunks: usize = ranges.iter().map(|range| range.chunks).sum();
        let reach = (ranges.last()?.max_prefix_tokens - ranges.first()?.min_prefix_tokens) as f64;
        self.is_notable(fastest.self_ms_per_100k_prefix * reach / 1e5 * chunks as f64).then(|| {
            format!(
                "{} grows fastest with the prefix: a chunk takes {} ms more for each 100K tokens.",
                owner(&fastest.phase),
                ms(fastest.self_ms_per_100k_prefix)
            )
        })
    }

    /// Some rank is always last, so this names one only if it causes most of the waiting.
    fn straggler(&self) -> Option<String> {
        let (worst, others) = self.report.stragglers.split_first()?;
        let next_ms =
            others.iter().find(|other| other.clock == worst.clock).map_or(0.0, |next| next.caused_wait_ms);
        let is_clear = worst.caused_wait_ms >= 2.0 * next_ms
            && (worst.clock != self.clock || self.is_notable(worst.caused_wait_ms - next_ms));
        let ranks = self.report.by_rank.iter().map(|rank| (rank.rank, &rank.phases[..]));
        let cause = self
            .excesses(ranks)
            .filter(|excess| excess.owner == worst.rank)
            .max_by(|a, b| a.ms().total_cmp(&b.ms()));
        let cause = cause
            .filter(|cause| cause.ms() * self.report.ranks.len() as f64 > worst.caused_wait_ms / 4.0)
            .map(|cause| {
                format!(
                    " It spends {} ms in {}, where the others spend {}.",
                    ms(cause.phase.self_ms),
                    owner(&cause.phase.phase),
                    ms(cause.usual_ms)
                )
            });
        let waited = format!(
            "Rank {} is late: the others waited {} ms for it in collectives.",
            worst.rank,
            ms(worst.caused_wait_ms)
        );
        is_clear.then(|| waited + &cause.unwrap_or_default())
    }

    /// The median span must be slow too, since one slow start-up would otherwise blame layer 0.
    fn slow_layer(&self) -> Option<String> {
        let layers = self.report.by_layer.iter().map(|layer| (&layer.layer, &layer.phases[..]));
        let is_slow = |excess: &Excess<'_, _>| {
            excess.peers >= 2
                && excess.phase.self_ms >= 1.3 * excess.usual_ms
                && excess.phase.median_ms >= 1.15 * excess.usual_median_ms
        };
        let worst = self.excesses(layers).filter(is_slow).max_by(|a, b| a.ms().total_cmp(&b.ms()))?;
        self.is_notable(2.0 * worst.ms()).then(|| {
            let (own, usual) = (ms(worst.phase.self_ms), ms(worst.usual_ms));
            format!(
                "Layer {} is slow: it spends {own} ms in {}, where other layers spend {usual}.",
                worst.owner, worst.phase.phase
            )
        })
    }

    /// For each phase but collectives, how each rank or layer stands against the median of the others.
    fn excesses<T: Copy>(
        &self,
        groups: impl Iterator<Item = (T, &'a [PhaseSummary])>,
    ) -> impl Iterator<Item = Excess<'a, T>> {
        let mut by_phase = BTreeMap::<_, Vec<_>>::new();
        for (owner, phases) in groups {
            for phase in self.on_clock(phases).filter(|phase| !is_collective(&phase.phase)) {
                by_phase.entry(&phase.phase).or_default().push((owner, phase));
            }
        }
        by_phase.into_values().filter(|all| all.len() > 1).filter_map(|mut all| {
            all.sort_by(|a, b| a.1.self_ms.total_cmp(&b.1.self_ms));
            let (owner, phase) = all.pop()?;
            let usual = |figure: fn(&PhaseSummary) -> f64| median(all.iter().map(|other| figure(other.1)));
            Some(Excess {
                owner,
                phase,
                peers: all.len(),
                usual_ms: usual(|other| other.self_ms),
                usual_median_ms: usual(|other| other.median_ms),
            })
        })
    }

    fn launch_bound(&self) -> Option<String> {
        let worst = self.report.launch_bound.first().filter(|worst| self.is_notable(worst.self_ms))?;
        Some(format!(
            "The host cannot launch {} fast enough: in {:.0}% of its spans the GPU had no backlog, and finished when the host did.",
            worst.phase, worst.percent
        ))
    }

    fn slow_chunk(&self) -> Option<String> {
        let slow = self.report.slow_chunks.first()?;
        Some(format!(
            "Step {} took {} ms, where its shape takes {}: {} on rank {} took {} ms more than usual.{}",
            slow.step,
            ms(slow.ms),
            ms(slow.expected_ms),
            owner(&slow.phase),
            slow.rank,
            ms(slow.excess_ms),
            if slow.is_first { " It is the first chunk; --skip-warmup 1 leaves it out." } else { "" }
        ))
    }

    fn planner(&self) -> Option<String> {
        let plans = self.report.plans?;
        let parts = [
            (plans.workspace_exceeded, "overflowed the key workspace"),
            (plans.workspace_group_split, "were split off to fit the workspace"),
            (plans.query_subchunked, "were cut to fit the logits budget"),
        ];
        let parts: Vec<_> = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"))
            .collect();
        (!parts.is_empty())
            .then(|| format!("Of the indexer's {} planned pieces, {}.", plans.pieces, parts.join(", ")))
    }

    fn uncovered(&self) -> Option<String> {
        let total = self.on_clock(&self.report.phases).find(|phase| phase.phase == "chunk.total")?;
        (total.self_ms > 0.1 * total.total_ms)
            .then(|| format!("No probe covers {}.", self.of_chunks(total.self_ms)))
    }
}

/// The rank or layer with the most self time in a phase.
struct Excess<'a, T> {
    owner: T,
    phase: &'a PhaseSummary,
    peers: usize,
    usual_ms: f64,
    usual_median_ms: f64,
}

impl<T> Excess<'_, T> {
    fn ms(&self) -> f64 {
        self.phase.self_ms - self.usual_ms
    }
}
