//! What stands out in a report.

use trace_runtime::__private::schema::phase::{CHUNK_TOTAL, GRAPH_REPLAY, LAYER};

pub use super::peers::Excess;
use super::peers::{excesses, largest};
use super::requests::{largest_part, mostly_waited};
use crate::analysis::collectives::Straggler;
use crate::analysis::coverage::Uncovered;
use crate::analysis::growth::Growth;
use crate::analysis::phases::PhaseSummary;
use crate::analysis::rates::LaunchBound;
use crate::analysis::request_path::RequestPath;
use crate::analysis::requests::summary::RequestSummary;
use crate::analysis::requests::{Part, Request};
use crate::analysis::slow_chunks::SlowChunk;
use crate::model::plans::Plans;
use crate::model::{Clock, Layer};
use crate::report::{FirstTokens, Report};

/// Less of the chunks' time than this is not worth a finding.
const NOTABLE_SHARE: f64 = 0.02;
/// More of the chunks' time than this should have a probe.
const MAX_UNCOVERED_PERCENT: f64 = 10.0;
/// From here on it could hide the answer, so it is said before any phase.
const MUCH_UNCOVERED_PERCENT: f64 = 25.0;
/// A long wait is at least this much of the median time to first token.
const LONG_WAIT_SHARE: f64 = 0.5;
/// A slow layer is past both: these multiples of the other layers' self time, and of their median span.
const SLOW_LAYER_SELF_TIME: f64 = 1.3;
const SLOW_LAYER_MEDIAN: f64 = 1.15;

/// Something that a report's reader should know first.
#[allow(missing_docs)]
pub enum Finding<'a> {
    /// Where the time to first token went, over all requests.
    FirstTokens(&'a RequestSummary),
    /// The slowest request, or the one that the filter follows.
    SlowestRequest(&'a Request),
    /// Another request, which spent most of its time in the queue.
    LongestWait(&'a Request),
    /// The chunks of the request that the filter follows.
    Request(&'a RequestPath),
    /// `phase` failed most often.
    Failures {
        phase: &'a PhaseSummary,
        all_failed: usize,
    },
    /// The probe with the most self time.
    CostliestPhase(&'a PhaseSummary),
    /// The phase that grows fastest with the prefix.
    Growth(&'a Growth),
    /// `cause` is the phase in which the rank loses the time, if one accounts for enough of it.
    Straggler {
        straggler: &'a Straggler,
        cause: Option<Excess<'a, u32>>,
    },
    SlowLayer(Excess<'a, &'a Layer>),
    LaunchBound(&'a LaunchBound),
    SlowChunk(&'a SlowChunk),
    /// The indexer's planner had to split or overflow.
    Planner(Plans),
    /// Much of the chunks' time is in no phase.
    Uncovered(&'a Uncovered),
}

/// At most one of each kind.
pub fn findings(report: &Report) -> Vec<Finding<'_>> {
    // The GPU's phases come first, and its clock tells most.
    let clock = report.phases.first().map_or(Clock::Host, |phase| phase.clock);
    let judge = Judge { report, clock };
    let uncovered = report.uncovered.as_ref().filter(|uncovered| uncovered.percent > MAX_UNCOVERED_PERCENT);
    let is_much = |uncovered: &&Uncovered| uncovered.percent >= MUCH_UNCOVERED_PERCENT;
    let much_uncovered = || uncovered.filter(is_much).map(Finding::Uncovered);
    // Where requests spend most of their time outside their chunks, that is the answer, whatever the probes cover.
    let is_about_waiting = judge.is_about_waiting();
    let all = [
        much_uncovered().filter(|_| !is_about_waiting),
        judge.all_requests().map(|all| Finding::FirstTokens(&all.summary)),
        judge.slowest_request().map(Finding::SlowestRequest),
        judge.longest_wait(),
        report.request.as_ref().filter(|path| !path.chunks.is_empty()).map(Finding::Request),
        much_uncovered().filter(|_| is_about_waiting),
        judge.failures(),
        judge.costliest_phase(),
        judge.growth(),
        judge.straggler(),
        judge.slow_layer(),
        judge.launch_bound(),
        report.slow_chunks.first().map(Finding::SlowChunk),
        judge.planner(),
        uncovered.filter(|uncovered| !is_much(uncovered)).map(Finding::Uncovered),
    ];
    all.into_iter().flatten().collect()
}

struct Judge<'a> {
    report: &'a Report,
    clock: Clock,
}

impl<'a> Judge<'a> {
    fn phases(&self) -> impl Iterator<Item = &'a PhaseSummary> {
        self.report.phases.iter().filter(|phase| phase.clock == self.clock)
    }

    fn is_notable(&self, ms: f64) -> bool {
        let all_ms = match self.report.chunk_ms.get(&self.clock) {
            Some(&chunk_ms) => chunk_ms,
            None => self.phases().map(|phase| phase.self_ms).sum(),
        };
        ms > 0.0 && ms >= NOTABLE_SHARE * all_ms
    }

    fn followed_request(&self) -> Option<&'a Request> {
        self.report.request.as_ref()?.entry.as_ref()
    }

    fn all_requests(&self) -> Option<&'a FirstTokens> {
        self.report.time_to_first_token.as_ref().filter(|_| self.report.request.is_none())
    }

    fn is_about_waiting(&self) -> bool {
        let Some(all) = self.all_requests() else {
            return self.followed_request().is_some_and(mostly_waited);
        };
        let largest = all.summary.parts.recorded().max_by(|a, b| a.1.total_cmp(&b.1));
        largest.is_some_and(|(part, _)| part != Part::Compute)
    }

    fn slowest_request(&self) -> Option<&'a Request> {
        self.followed_request().or_else(|| self.all_requests()?.slowest.first())
    }

    fn longest_wait(&self) -> Option<Finding<'a>> {
        let summary = &self.all_requests()?.summary;
        let request = summary.longest_wait.as_ref()?;
        let (part, ms) = largest_part(request)?;
        let is_long = part == Part::Queue && ms >= LONG_WAIT_SHARE * summary.ttft_ms.median?;
        (is_long && request.request != self.slowest_request()?.request)
            .then_some(Finding::LongestWait(request))
    }

    fn failures(&self) -> Option<Finding<'a>> {
        let failing = self.report.phases.iter().filter(|phase| phase.failed > 0);
        // Of those that failed equally often, the cheapest is the innermost, where the error began.
        let phase = failing.clone().max_by_key(|phase| phase.failed)?;
        Some(Finding::Failures { phase, all_failed: failing.map(|phase| phase.failed).sum() })
    }

    fn costliest_phase(&self) -> Option<Finding<'a>> {
        let probes =
            self.phases().filter(|phase| ![CHUNK_TOTAL, LAYER, GRAPH_REPLAY].contains(&&*phase.phase));
        probes.max_by(|a, b| a.self_ms.total_cmp(&b.self_ms)).map(Finding::CostliestPhase)
    }

    fn growth(&self) -> Option<Finding<'a>> {
        let fastest = self.report.growth.first()?;
        let ranges = &self.report.by_prefix;
        let chunks: usize = ranges.iter().map(|range| range.chunks).sum();
        let prefix_span = (ranges.last()?.max_prefix_tokens - ranges.first()?.min_prefix_tokens) as f64;
        let added_ms = fastest.self_ms_per_100k_prefix * prefix_span / 1e5 * chunks as f64;
        self.is_notable(added_ms).then_some(Finding::Growth(fastest))
    }

    /// Some rank is always last, so this names one only if it causes most of the waiting.
    fn straggler(&self) -> Option<Finding<'a>> {
        let (worst, others) = self.report.stragglers.split_first()?;
        let next = others.iter().find(|other| other.clock == worst.clock);
        let next_ms = next.map_or(0.0, |next| next.caused_wait_ms);
        let stands_out = worst.caused_wait_ms >= 2.0 * next_ms;
        let matters = worst.clock != self.clock || self.is_notable(worst.caused_wait_ms - next_ms);
        (stands_out && matters).then(|| Finding::Straggler { straggler: worst, cause: self.why_late(worst) })
    }

    fn why_late(&self, straggler: &Straggler) -> Option<Excess<'a, u32>> {
        let ranks = self.report.by_rank.iter().map(|rank| (rank.rank, &rank.phases[..]));
        let own = excesses(ranks, self.clock).into_iter().filter(|excess| excess.owner == straggler.rank);
        let cause = largest(own)?;
        // Every rank waits for as long as this one is delayed.
        let explained_wait_ms = cause.ms() * self.report.ranks.len() as f64;
        (explained_wait_ms > straggler.caused_wait_ms / 4.0).then_some(cause)
    }

    /// The median span must be slow too, since one slow start-up would otherwise blame layer 0.
    fn slow_layer(&self) -> Option<Finding<'a>> {
        if self.followed_request().is_some_and(mostly_waited) {
            return None;
        }
        let layers = self.report.by_layer.iter().map(|layer| (&layer.layer, &layer.phases[..]));
        let is_slow = |excess: &Excess<'_, _>| {
            excess.peers >= 2
                && excess.phase.self_ms >= SLOW_LAYER_SELF_TIME * excess.usual_ms
                && excess.phase.median_ms >= SLOW_LAYER_MEDIAN * excess.usual_median_ms
        };
        let worst = largest(excesses(layers, self.clock).into_iter().filter(is_slow))?;
        // One layer is a small part of a model, so half the usual share is enough.
        self.is_notable(2.0 * worst.ms()).then_some(Finding::SlowLayer(worst))
    }

    fn launch_bound(&self) -> Option<Finding<'a>> {
        let worst = self.report.launch_bound.first()?;
        self.is_notable(worst.self_ms).then_some(Finding::LaunchBound(worst))
    }

    fn planner(&self) -> Option<Finding<'a>> {
        let plans = self.report.plans?;
        let events = plans.workspace_exceeded + plans.workspace_group_split + plans.query_subchunked;
        (events > 0).then_some(Finding::Planner(plans))
    }
}
