//! Gives each request once, when it has had its first token or can have none.
//!
//! Only the node that recorded a request's arrival gives it, so a fleet counts it once too.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use trace_runtime::__private::schema::group;

use super::folder::Folder;
use super::pieces::{self, Piece};
use super::{Look, SECOND_NS};
use crate::analysis::batches::batches;
use crate::analysis::requests::Request;
use crate::analysis::requests::journey::{Journey, journeys};
use crate::analysis::setup::Setup;
use crate::export::otlp::messages::{Resource, Span};
use crate::export::otlp::resource::StatedResource;
use crate::export::otlp::spans;
use crate::model::Trace;
use crate::model::filter::Filter;

/// A request that has waited this long is given as it is, since a row of it was most likely lost.
const MAX_WAIT_NS: u64 = 3600 * SECOND_NS;

/// The requests of one launch that a look found.
pub struct Served {
    /// The run's name.
    pub run: String,
    /// They have no `waited_behind`, and say nothing of what came after their first token.
    pub requests: Vec<Request>,
    /// If spans are wanted, their resource and each request's own.
    pub spans: Option<(Resource, Vec<Vec<Span>>)>,
}

pub(super) struct Counter {
    /// For each clock, the time up to which an earlier follower had counted.
    resumed_ns: BTreeMap<String, u64>,
    /// The hashes and arrivals of those that were given, while their rows may still be in a digest.
    given: HashSet<(String, u64)>,
}

/// The requests that have to wait for a later look.
#[derive(Default)]
struct Waiting {
    hashes: HashSet<String>,
    /// The first arrival in each run, as a Unix time.
    since_ns: HashMap<String, u64>,
}

impl Counter {
    pub(super) fn new(resumed_ns: BTreeMap<String, u64>) -> Self {
        Self { resumed_ns, given: HashSet::new() }
    }

    pub(super) fn counted_ns(&self, settled_ns: &BTreeMap<String, u64>) -> BTreeMap<String, u64> {
        let mut counted_ns = self.resumed_ns.clone();
        for (clock, &ns) in settled_ns {
            let counted = counted_ns.entry(clock.clone()).or_default();
            *counted = ns.max(*counted);
        }
        counted_ns
    }

    /// Adds the requests that are decided to `look`, and drops their rows.
    pub(super) fn count(&mut self, folder: &mut Folder, resource: Option<&StatedResource>, look: &mut Look) {
        let mut waiting = Waiting::default();
        if folder.active().any(|feed| feed.digest.requests.len() > 0) {
            let needed = folder.active().filter(|feed| !feed.is_spent());
            let pieces: Vec<_> = needed
                .map(|feed| {
                    Piece::of_text(feed.digest.for_requests(feed.needed_from_ns), feed.released.is_none())
                })
                .collect();
            let has_rows = !pieces.is_empty();
            match pieces::read(pieces, Filter::default()) {
                Ok(traces) => {
                    for mut trace in traces {
                        disregard_other_hosts(&mut trace);
                        look.served.extend(self.count_in(&trace, folder, resource, &mut waiting));
                    }
                }
                Err(_) if !has_rows => {}
                // The rows stay, since the reader may only be short of memory for now.
                Err(error) => return look.problems.push(format!("cannot follow requests: {error}")),
            }
        }

        let mut remaining = HashSet::new();
        for feed in folder.active_mut() {
            let settled_ns = feed.settled_ns;
            feed.progress.has_given_all |= feed.is_over();
            feed.digest
                .requests
                .retain(|line| line.ns > settled_ns || waiting.hashes.contains(&*line.request));
            remaining.extend(feed.digest.requests.iter().map(|line| line.request.clone()));
            let waits_from_ns = waiting.since_ns.get(feed.open.run()).map(|&unix_ns| feed.host_ns(unix_ns));
            feed.needed_from_ns = settled_ns.min(waits_from_ns.unwrap_or(u64::MAX));
        }
        self.given.retain(|(hash, _)| remaining.contains(hash.as_str()));
    }

    fn count_in(
        &mut self,
        trace: &Trace,
        folder: &Folder,
        resource: Option<&StatedResource>,
        waiting: &mut Waiting,
    ) -> Option<Served> {
        let mut requests = Vec::new();
        let mut all_spans = Vec::new();
        for journey in journeys(trace, &batches(trace)) {
            let Some(feed) = journey.front_end.and_then(|front_end| folder.feed_of(front_end)) else {
                continue;
            };
            let arrived_ns = journey.host_ns(journey.ns.start);
            let decided_ns =
                journey.decided_ns.map_or(arrived_ns.saturating_add(MAX_WAIT_NS), |ns| journey.host_ns(ns));
            let key = (journey.request.request.clone(), arrived_ns);
            if self.given.contains(&key)
                || self.resumed_ns.get(&feed.clock()).is_some_and(|&ns| decided_ns <= ns)
            {
                continue;
            }
            let is_left = journey.decided_ns.is_none() && feed.is_over();
            if journey.decided_ns.is_none() && feed.progress.has_given_all {
                continue;
            }
            if decided_ns > feed.settled_ns && !is_left {
                waiting.hashes.insert(key.0);
                let since_ns = waiting.since_ns.entry(trace.run.clone()).or_insert(u64::MAX);
                *since_ns = journey.ns.start.min(*since_ns);
                continue;
            }
            self.given.insert(key);
            if resource.is_some() {
                all_spans.push(spans_of(&journey, folder));
            }
            requests.push(journey.request);
        }
        let spans = resource.map(|resource| (resource.of(trace), all_spans));
        (!requests.is_empty()).then(|| Served { run: trace.run.clone(), requests, spans })
    }
}

fn spans_of(journey: &Journey<'_>, folder: &Folder) -> Vec<Span> {
    let phases =
        spans::phase_totals(journey, |part| folder.feed_of(part.recording)?.phases.of_step(part.chunk.step));
    spans::of_request(journey, phases)
}

/// A chunk is timed by the front end's own host if that has every pipeline stage. The ranks of other hosts are then
/// not missed.
fn disregard_other_hosts(trace: &mut Trace) {
    let stages: BTreeSet<_> =
        trace.recordings.iter().filter_map(|recording| recording.pipeline_stage()).collect();
    let sizes = Setup::of(trace).parallel;
    let stated_stages =
        (!sizes.is_empty()).then(|| sizes.get(group::PIPELINE).map_or(1, |&size| size as usize));
    if stated_stages.map_or(stages.is_empty(), |stated| stages.len().max(1) == stated) {
        trace.expected_ranks.clear();
    }
}
