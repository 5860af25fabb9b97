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

/// Sums up requests, which may come a portion of a trace at a time, and keeps only the slowest.
pub(crate) struct RequestTally {
    summary: RequestSummary,
    times_ms: Vec<f64>,
    cached_tokens: f64,
    prompt_tokens: f64,
    slowest: Vec<Request>,
    limit: usize,
}

impl RequestTally {
    pub(crate) fn new(limit: usize) -> Self {
        let summary = RequestSummary {
            count: 0,
            timed: 0,
            ttft_ms: Percentiles { median: None, p95: None, p99: None },
            explained: 0,
            parts: Parts::default(),
            cache_hit_percent: None,
            aborted: 0,
            preempted: 0,
            recomputed_tokens: 0,
            longest_wait: None,
        };
        Self {
            summary,
            times_ms: Vec::new(),
            cached_tokens: 0.0,
            prompt_tokens: 0.0,
            slowest: Vec::new(),
            limit,
        }
    }

    /// They come slowest first.
    pub(crate) fn add(&mut self, requests: Vec<Request>) {
        requests.iter().for_each(|request| self.count(request));
        let candidates = Vec::from_iter(self.summary.longest_wait.iter().chain(&requests));
        self.summary.longest_wait =
            longest_wait(candidates.iter().copied()).map(|place| candidates[place].clone());
        self.slowest.extend(requests.into_iter().take(self.limit));
        if self.slowest.len() > self.limit {
            self.keep_slowest();
        }
    }

    /// How many it keeps whole.
    pub(crate) fn kept(&self) -> usize {
        self.slowest.len()
    }

    /// With the slowest first.
    pub(crate) fn finish(mut self) -> (RequestSummary, Vec<Request>) {
        self.keep_slowest();
        let [median, p95, p99] =
            [0.5, 0.95, 0.99].map(|at| Some(percentile(&mut self.times_ms, at)).filter(|ms| ms.is_finite()));
        let summary = RequestSummary {
            timed: self.times_ms.len(),
            ttft_ms: Percentiles { median, p95, p99 },
            cache_hit_percent: percent(self.cached_tokens, self.prompt_tokens),
            ..self.summary
        };
        (summary, self.slowest)
    }

    fn keep_slowest(&mut self) {
        self.slowest.sort_by(|a, b| b.known_ms().total_cmp(&a.known_ms()));
        self.slowest.truncate(self.limit);
    }

    fn count(&mut self, request: &Request) {
        let summary = &mut self.summary;
        summary.count += 1;
        summary.aborted += usize::from(request.state == RequestState::Aborted);
        summary.preempted += usize::from(request.preemptions > Some(0));
        summary.recomputed_tokens =
            summary.recomputed_tokens.saturating_add(request.recomputed_tokens.unwrap_or(0));
        if request.had_first_token {
            self.times_ms.extend(request.elapsed_ms);
        }
        if request.ttft_ms.is_some() {
            summary.explained += 1;
            let sums = summary.parts;
            summary.parts =
                Parts::from_fn(|part| Some(sums.get(part).unwrap_or(0.0) + request.parts.get(part)?));
        }
        if let Some((cached, prompt)) = request.cached_tokens.zip(request.prompt_tokens)
            && cached <= prompt
        {
            self.cached_tokens += cached as f64;
            self.prompt_tokens += prompt as f64;
        }
    }
}
