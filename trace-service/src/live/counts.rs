//! What the follower has counted since the service started.

use std::time::SystemTime;

use trace_report::{Part, Request, RequestState};

/// Each has about 170 series. The one that has been quiet longest makes way.
const MAX_RUNS: usize = 32;

/// The follower's own figures.
#[derive(Clone, Default)]
pub struct Counts {
    /// The run that had a request last is last.
    pub runs: Vec<RunCounts>,
    /// When it last had no backlog.
    pub caught_up: Option<SystemTime>,
    /// Segments that expired before it had read them.
    pub missed_segments: u64,
    /// Rows of waiting requests for which it had no room.
    pub dropped_request_rows: u64,
    /// How often it could not read something.
    pub errors: u64,
    /// Incidents that were stored.
    pub incidents_kept: u64,
    /// Those that could not be.
    pub incidents_lost: u64,
}

/// The requests of the launches that have one name.
#[derive(Clone, Default)]
pub struct RunCounts {
    /// That name.
    pub run: String,
    /// From arrival to first token.
    pub total: Histogram,
    /// In the order of [`Part::ALL`]. A part that was not recorded is in none.
    pub parts: [Histogram; Part::ALL.len()],
    /// Requests that were aborted before their first token.
    pub aborted: u64,
    /// Those whose first token was not recorded, or that shared their id with another.
    pub unknown: u64,
}

/// Times in seconds.
#[derive(Clone, Default)]
pub struct Histogram {
    /// How many are at most each of [`Self::BOUNDS`].
    pub at_most: [u64; Self::BOUNDS.len()],
    /// How many there are.
    pub count: u64,
    /// Their sum.
    pub sum: f64,
}

impl Histogram {
    /// The upper ends of the buckets.
    pub const BOUNDS: [f64; 20] = [
        0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 25.0,
        50.0, 100.0, 250.0,
    ];

    fn add(&mut self, ms: f64) {
        let seconds = ms / 1e3;
        for (count, bound) in self.at_most.iter_mut().zip(Self::BOUNDS) {
            *count += u64::from(seconds <= bound);
        }
        self.count += 1;
        self.sum += seconds;
    }
}

impl Counts {
    pub(super) fn add(&mut self, run: &str, requests: &[Request]) {
        let mut counts = match self.runs.iter().position(|counts| counts.run == run) {
            Some(index) => self.runs.remove(index),
            None => RunCounts { run: run.into(), ..RunCounts::default() },
        };
        for request in requests {
            counts.add(request);
        }
        if self.runs.len() == MAX_RUNS {
            self.runs.remove(0);
        }
        self.runs.push(counts);
    }
}

impl RunCounts {
    fn add(&mut self, request: &Request) {
        match request.elapsed_ms.filter(|_| request.had_first_token) {
            Some(ms) => {
                self.total.add(ms);
                for (histogram, part) in self.parts.iter_mut().zip(Part::ALL) {
                    if let Some(ms) = request.parts.get(part) {
                        histogram.add(ms);
                    }
                }
            }
            None if request.state == RequestState::Aborted => self.aborted += 1,
            None => self.unknown += request.uses as u64,
        }
    }
}
