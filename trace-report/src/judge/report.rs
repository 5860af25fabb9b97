//! What stands out in a report.

use trace_runtime::__private::schema::phase::{CHUNK_TOTAL, GRAPH_REPLAY, LAYER, is_collective};

use super::requests::{largest_part, mostly_waited};
use crate::analysis::causes::slow_chunks::SlowChunk;
use crate::analysis::causes::{Cause, CauseKind};
use crate::analysis::coverage::Uncovered;
use crate::analysis::growth::Growth;
use crate::analysis::phases::PhaseSummary;
use crate::analysis::rates::LaunchBound;
use crate::analysis::request_path::RequestPath;
use crate::analysis::requests::summary::RequestSummary;
use crate::analysis::requests::{Part, Request};
use crate::model::Clock;
use crate::model::plans::Plans;
use crate::report::{FirstTokens, Report};

/// Less of the chunks' time than this is not worth a finding.
const NOTABLE_SHARE: f64 = 0.02;
/// More of the chunks' time than this should have a probe.
const MAX_UNCOVERED_PERCENT: f64 = 10.0;
/// From here on it could hide the answer, so it is said before any phase.
const MUCH_UNCOVERED_PERCENT: f64 = 25.0;
/// A long wait is at least this much of the median time to first token.
const LONG_WAIT_SHARE: f64 = 0.5;
/// A run whose ranks wait for this much of the chunks' time is not called healthy.
const MUCH_WAITING_SHARE: f64 = 0.2;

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
    Cause(&'a Cause),
    /// What can be said of chunks in which no cause was found.
    Health(Health),
    /// The first chunk was slow, which is no fault.
    WarmUp(&'a SlowChunk),
    /// The probe with the most self time.
    CostliestPhase(Costliest<'a>),
    /// The phase that grows fastest with the prefix.
    Growth(&'a Growth),
    /// The chunks got slower, and the prefix cannot be told from time as the reason.
    PrefixOrDrift,
    LaunchBound(&'a LaunchBound),
    /// The indexer's planner had to split or overflow.
    Planner(Plans),
    /// Much of the chunks' time is in no phase.
    Uncovered(&'a Uncovered),
}

#[allow(missing_docs)]
pub enum Health {
    Healthy,
    /// The trace is incomplete, so what it lacks may be what is wrong.
    HealthySoFar,
    TooFewChunks,
    /// Ranks wait for this share of the chunks' time, and nothing shows why.
    UnexplainedWaiting {
        percent: f64,
    },
}

#[allow(missing_docs)]
pub struct Costliest<'a> {
    pub phase: &'a PhaseSummary,
    /// Without any waiting for other ranks.
    pub self_ms: f64,
    /// Whether some collective has more self time, with what is or may be waiting.
    pub sets_waiting_aside: bool,
}

/// Every cause, and at most one of each other kind.
pub fn findings(report: &Report) -> Vec<Finding<'_>> {
    // The GPU's phases come first, and its clock tells most.
    let clock = report.phases.first().map_or(Clock::Host, |phase| phase.clock);
    let judge = Judge { report, clock };
    let uncovered = report.uncovered.as_ref().filter(|uncovered| uncovered.percent > MAX_UNCOVERED_PERCENT);
    let is_much = |uncovered: &&Uncovered| uncovered.percent >= MUCH_UNCOVERED_PERCENT;
    let much_uncovered = || uncovered.filter(is_much).map(Finding::Uncovered);
    // Where requests spend most of their time outside their chunks, that is the answer, whatever the probes cover.
    let is_about_waiting = judge.is_about_waiting();
    let (failures, causes): (Vec<_>, Vec<_>) =
        report.causes.iter().partition(|cause| cause.cause == CauseKind::Failure);
    let about_requests = [
        much_uncovered().filter(|_| !is_about_waiting),
        judge.all_requests().map(|all| Finding::FirstTokens(&all.summary)),
        judge.slowest_request().map(Finding::SlowestRequest),
        judge.longest_wait(),
        report.request.as_ref().filter(|path| !path.chunks.is_empty()).map(Finding::Request),
        much_uncovered().filter(|_| is_about_waiting),
    ];
    let health = judge.health();
    let has_too_few = matches!(health, Some(Health::TooFewChunks));
    let where_time_goes = [
        report.growth_may_be_drift.then_some(Finding::PrefixOrDrift),
        health.filter(|_| !has_too_few).map(Finding::Health),
        judge.costliest_phase().map(Finding::CostliestPhase),
        judge.growth(),
        judge.launch_bound(),
        judge.warm_up(),
        judge.planner(),
        uncovered.filter(|uncovered| !is_much(uncovered)).map(Finding::Uncovered),
        has_too_few.then_some(Finding::Health(Health::TooFewChunks)),
    ];
    let mut all: Vec<_> = failures.into_iter().map(Finding::Cause).collect();
    all.extend(about_requests.into_iter().flatten());
    all.extend(causes.into_iter().map(Finding::Cause));
    all.extend(where_time_goes.into_iter().flatten());
    all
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

    fn health(&self) -> Option<Health> {
        let report = self.report;
        let has_answer = !report.causes.is_empty() || report.growth_may_be_drift || report.request.is_some();
        if has_answer || report.chunks + report.judged_chunks == 0 {
            return None;
        }
        let calls = report.collectives.iter().filter(|call| call.clock == self.clock);
        let wait_ms: f64 = calls.map(|call| call.wait_ms).sum();
        // Waits are those of all ranks, so their time must be too.
        let all_ms = report.chunk_ms.get(&self.clock).filter(|_| report.has_every_rank);
        Some(match all_ms.map(|all_ms| wait_ms / all_ms) {
            _ if report.judged_chunks == 0 => Health::TooFewChunks,
            Some(share) if share >= MUCH_WAITING_SHARE => {
                Health::UnexplainedWaiting { percent: 100.0 * share }
            }
            _ if report.complete => Health::Healthy,
            _ => Health::HealthySoFar,
        })
    }

    fn costliest_phase(&self) -> Option<Costliest<'a>> {
        let probes: Vec<_> = self
            .phases()
            .filter(|phase| ![CHUNK_TOTAL, LAYER, GRAPH_REPLAY].contains(&&*phase.phase))
            .collect();
        let own = probes.iter().filter_map(|phase| Some((*phase, self.without_waiting_ms(phase)?)));
        let (phase, self_ms) = own.max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Costliest {
            phase,
            self_ms,
            sets_waiting_aside: probes.iter().any(|other| other.self_ms > self_ms),
        })
    }

    /// `None` for a collective whose calls were not matched, since all of it may be waiting.
    fn without_waiting_ms(&self, phase: &PhaseSummary) -> Option<f64> {
        if !is_collective(&phase.phase) {
            return Some(phase.self_ms);
        }
        let calls = self
            .report
            .collectives
            .iter()
            .filter(|call| (&call.phase, call.clock) == (&phase.phase, phase.clock));
        let transfer_ms: f64 = calls.clone().map(|call| call.transfer_ms).sum();
        let matched_ms: f64 = calls.map(|call| call.transfer_ms + call.wait_ms).sum();
        (matched_ms > 0.0).then(|| transfer_ms * (phase.self_ms / matched_ms).min(1.0))
    }

    fn growth(&self) -> Option<Finding<'a>> {
        let fastest = self.report.growth.first()?;
        let ranges = &self.report.by_prefix;
        let chunks: usize = ranges.iter().map(|range| range.chunks).sum();
        let prefix_span = (ranges.last()?.max_prefix_tokens - ranges.first()?.min_prefix_tokens) as f64;
        let added_ms = fastest.self_ms_per_100k_prefix * prefix_span / 1e5 * chunks as f64;
        self.is_notable(added_ms).then_some(Finding::Growth(fastest))
    }

    fn warm_up(&self) -> Option<Finding<'a>> {
        self.report.slow_chunks.iter().find(|slow| slow.is_first).map(Finding::WarmUp)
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
