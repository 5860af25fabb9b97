//! The time to first token over many requests.

use serde::Serialize;

use super::{Parts, Request, RequestState, longest_wait};
use crate::statistics::{percent, percentile};

/// Where the time to first token went, over all the requests that the filter keeps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RequestSummary {
    /// How many requests there are.
    pub count: usize,
    /// How many of them have both their arrival and their first token recorded.
    pub timed: usize,
    /// The time between those two, whether or not every part of it was recorded.
    pub ttft_ms: Percentiles,
    /// How many have every part recorded.
    pub explained: usize,
    /// The parts of those, added up.
    pub parts: Parts,
    /// The cached tokens as a share of the prompts', among the requests that have both counts.
    pub cache_hit_percent: Option<f64>,
    /// How many were aborted.
    pub aborted: usize,
    /// How many were preempted.
    pub preempted: usize,
    /// The tokens that were computed again.
    pub recomputed_tokens: u64,
    /// The request that queued longest.
    pub longest_wait: Option<Request>,
}

/// They are `None` if there is no value.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Percentiles {
    pub median: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
}

impl RequestSummary {
    pub(crate) fn new(requests: &[Request]) -> Self {
        let count = |has: fn(&Request) -> bool| requests.iter().filter(|request| has(request)).count();
        let with_first_token = requests.iter().filter(|request| request.had_first_token);
        let mut times: Vec<_> = with_first_token.filter_map(|request| request.elapsed_ms).collect();
        let [median, p95, p99] =
            [0.5, 0.95, 0.99].map(|at| Some(percentile(&mut times, at)).filter(|ms| ms.is_finite()));
        let explained = requests.iter().filter(|request| request.ttft_ms.is_some());
        let total =
            |part| explained.clone().filter_map(|request| request.parts.get(part)).reduce(|sum, ms| sum + ms);
        let counts = requests.iter().filter_map(|request| request.cached_tokens.zip(request.prompt_tokens));
        let counts = counts.filter(|(cached, prompt)| cached <= prompt);
        let cached_tokens = counts.clone().map(|(cached, _)| cached as f64).sum();
        let prompt_tokens = counts.map(|(_, prompt)| prompt as f64).sum();
        let recomputed = requests.iter().filter_map(|request| request.recomputed_tokens);
        Self {
            count: requests.len(),
            timed: times.len(),
            ttft_ms: Percentiles { median, p95, p99 },
            explained: explained.clone().count(),
            parts: Parts::from_fn(total),
            cache_hit_percent: percent(cached_tokens, prompt_tokens),
            aborted: count(|request| request.state == RequestState::Aborted),
            preempted: count(|request| request.preemptions > Some(0)),
            recomputed_tokens: recomputed.fold(0, u64::saturating_add),
            longest_wait: longest_wait(requests.iter()).map(|place| requests[place].clone()),
        }
    }
}
