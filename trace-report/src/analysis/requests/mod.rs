//! Where each request's time to first token went.
//!
//! `timeline` puts all processes and batches on one clock. `life` collects each request's events and chunks,
//! `parts` divides its time, `tokens` counts its work, and `blame` says what ran while it waited. `summary`
//! is over all requests, and `journey` places one in time for an export.

mod blame;
pub(crate) mod journey;
pub(crate) mod life;
mod parts;
pub(crate) mod summary;
pub(crate) mod timeline;
pub(crate) mod tokens;

use jiff::Timestamp;
use serde::Serialize;
use trace_runtime::RequestEvent;

use super::batches::Batch;
use crate::model::Trace;
use crate::model::filter::Followed;
use blame::Blame;
pub use blame::WaitedBehind;
use life::{Life, Lives};
use parts::Division;
pub use parts::{Part, Parts, Stretch};
use timeline::Timeline;
use tokens::{CostModel, Tokens};

/// One request, from its arrival to its first token. Whatever was not recorded is `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Request {
    /// The hash of its id.
    pub request: String,
    /// The number by which `--run` picks the launch that served it.
    pub run_number: Option<usize>,
    /// When the front end got it.
    pub arrived: Option<Timestamp>,
    /// That, or else the time of its first row or chunk.
    pub first_seen: Option<Timestamp>,
    /// How it ended.
    pub state: RequestState,
    /// The sum of its parts, if it had a first token and every part was recorded.
    pub ttft_ms: Option<f64>,
    /// From its arrival to its first token. With none, to its abort, or for as long as it was seen to wait.
    pub elapsed_ms: Option<f64>,
    /// Whether its first token was recorded.
    pub had_first_token: bool,
    /// The length of its prompt.
    pub prompt_tokens: Option<u64>,
    /// Those that were found in a cache.
    pub cached_tokens: Option<u64>,
    /// Those that were computed for the first time.
    pub computed_tokens: Option<u64>,
    /// The tokens that were computed again after a preemption, before its first token or after.
    pub recomputed_tokens: Option<u64>,
    /// How often it was preempted.
    pub preemptions: Option<usize>,
    /// How much longer its uncached tokens take than a prompt that is all cached, by the run's cost model.
    pub cache_miss_estimate_ms: Option<f64>,
    /// Where its time went.
    pub parts: Parts,
    /// The requests that ran longest while it waited in the queue or between its chunks.
    pub waited_behind: Vec<WaitedBehind>,
    /// The part of those waits in which chunks may have run that were not recorded.
    pub unseen_wait_ms: Option<f64>,
    /// How many requests had its id at one time. With more than one, nothing else is known of them.
    pub uses: usize,
    /// The recorded parts in the order of time.
    #[serde(skip)]
    pub stretches: Vec<Stretch>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RequestState {
    /// It has all its tokens.
    Finished,
    /// The client or the server gave it up.
    Aborted,
    /// It has request rows, and none says that it ended.
    Unfinished,
    /// Only its chunks were recorded, or several requests had its id.
    Unknown,
}

impl Request {
    /// What requests are ranked by: the elapsed time, or else as much of it as was recorded.
    pub fn known_ms(&self) -> f64 {
        self.elapsed_ms.unwrap_or_else(|| self.parts.recorded().map(|(_, ms)| ms).sum())
    }
}

pub(crate) struct Explained {
    /// Slowest first.
    pub(crate) requests: Vec<Request>,
    /// Whether some times are compared across hosts, by their wall clocks.
    pub(crate) crosses_hosts: bool,
}

/// The requests that the trace's filter keeps. Only the `blamed` slowest, and the one that queued longest, get
/// their `waited_behind`.
pub(crate) fn explain(trace: &Trace, batches: &[Batch<'_>], blamed: usize) -> Explained {
    let timeline = Timeline::new(trace, batches);
    let lives = Lives::new(trace, &timeline);
    let model = CostModel::fit(&timeline);
    let followed = trace.filter.followed(&trace.run);
    let mut explained = Vec::new();
    for (index, life) in lives.all.iter().enumerate() {
        if is_kept(trace, &timeline, life, followed.as_ref()) {
            let division = if life.further_uses > 0 {
                Division::unknown()
            } else {
                Division::new(life, &lives, &timeline)
            };
            explained.push((index, describe(trace, &timeline, life, division, model.as_ref())));
        }
    }
    explained.sort_by(|(_, a), (_, b)| b.known_ms().total_cmp(&a.known_ms()));

    let blame = Blame::new(&lives, &timeline);
    let longest_wait = longest_wait(explained.iter().map(|(_, request)| request));
    for (place, (index, request)) in explained.iter_mut().enumerate() {
        if place < blamed || Some(place) == longest_wait {
            (request.waited_behind, request.unseen_wait_ms) = blame.waited_behind(*index, &request.stretches);
        }
    }
    let requests = explained.into_iter().map(|(_, request)| request).collect();
    Explained { requests, crosses_hosts: timeline.crosses_hosts }
}

/// The place of the request that queued longest.
fn longest_wait<'a>(requests: impl Iterator<Item = &'a Request>) -> Option<usize> {
    let waits = requests.enumerate().filter_map(|(place, request)| Some((place, request.parts.queue_ms?)));
    waits.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(place, _)| place)
}

fn is_kept(trace: &Trace, timeline: &Timeline<'_>, life: &Life<'_>, followed: Option<&Followed>) -> bool {
    let filter = &trace.filter;
    let is_in_steps = match life.pieces.first() {
        Some(piece) => timeline.batches[piece.batch].chunk.is_in_steps,
        None => filter.steps.is_empty(),
    };
    let is_followed =
        |followed: &Followed| followed.is(life.id) || life.aliases.iter().any(|alias| followed.is(alias));
    is_in_steps
        && trace.own_ns.contains(&life.start_ns().min(u64::MAX - 1))
        && filter.window.contains(timeline.time_of_day(life.start_ns()))
        && followed.is_none_or(is_followed)
}

fn describe(
    trace: &Trace,
    timeline: &Timeline<'_>,
    life: &Life<'_>,
    division: Division,
    model: Option<&CostModel>,
) -> Request {
    let is_one = life.further_uses == 0;
    let tokens = if is_one { Tokens::new(life, &division, timeline) } else { Tokens::default() };
    let had_first_token = life.time_of(RequestEvent::FirstToken).is_some();
    let is_whole = had_first_token && division.parts.recorded().count() == Part::ALL.len();
    Request {
        request: life.id.into(),
        run_number: trace.number,
        arrived: life.time_of(RequestEvent::Arrived).and_then(|ns| timeline.time_of_day(ns)),
        first_seen: timeline.time_of_day(life.start_ns()),
        state: match life.end() {
            _ if !is_one => RequestState::Unknown,
            Some((_, RequestEvent::Aborted)) => RequestState::Aborted,
            Some(_) => RequestState::Finished,
            None if life.events.is_empty() => RequestState::Unknown,
            None => RequestState::Unfinished,
        },
        ttft_ms: division.elapsed_ms.filter(|_| is_whole),
        elapsed_ms: division.elapsed_ms,
        had_first_token,
        prompt_tokens: tokens.prompt,
        cached_tokens: tokens.cached,
        computed_tokens: tokens.computed,
        recomputed_tokens: tokens.recomputed,
        preemptions: (is_one && !life.events.is_empty()).then(|| life.preemptions().len()),
        cache_miss_estimate_ms: model.and_then(|model| model.cache_miss_ms(&tokens)),
        parts: division.parts,
        waited_behind: Vec::new(),
        unseen_wait_ms: None,
        uses: 1 + life.further_uses,
        stretches: division.stretches,
    }
}

fn milliseconds(ns: u64) -> f64 {
    ns as f64 / 1e6
}
