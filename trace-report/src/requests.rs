//! The answer that `prefill-trace requests` shows: the slowest requests, over any number of launches.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::analysis::batches::batches;
use crate::analysis::omissions::requests_in_portions;
use crate::analysis::problems::{self, Disagreements};
use crate::analysis::requests::summary::{RequestSummary, RequestTally};
use crate::analysis::requests::{Request, explain};
use crate::error::ReadError;
use crate::memory::Reservation;
use crate::model::Trace;
use crate::model::filter::Filter;
use crate::read::long::{Portions, Spool};
use crate::read::selection::NO_SUCH_REQUEST;
use crate::read::{Wanted, read_long_runs};
use crate::source::{Disk, Source};

/// What a request takes while it is turned into JSON.
const LISTED_REQUEST_BYTES: u64 = 3000;

/// The slowest requests, and the figures over all.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Requests {
    /// Slowest first.
    pub requests: Vec<Request>,
    /// Over all the requests that the filter keeps, listed or not.
    #[serde(flatten)]
    pub summary: RequestSummary,
    /// Whether some chunks ran on another host than the front end, so that the parts before and after them are
    /// off by as much as the hosts' clocks differ.
    pub crosses_hosts: bool,
    /// See [`Trace::problems`].
    pub problems: Vec<String>,
    /// See [`Trace::omissions`].
    pub omissions: Vec<String>,
}

/// [`Requests::read`], from any source.
pub fn read_requests(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    run: Option<&str>,
    filter: Filter,
    slowest: usize,
) -> Result<Requests, ReadError> {
    let wanted = Wanted { run, window: filter.window, is_one: false };
    let mut spool = Spool::default();
    let mut traces = read_long_runs(source, paths, wanted, filter, &mut spool)?;
    let requests = Requests::of(&mut traces, &mut spool, slowest)?;
    let filter = &traces[0].filter;
    if filter.request.is_some() && requests.summary.count == 0 {
        let window = if filter.window.is_all_time() { String::new() } else { format!("{}, ", filter.window) };
        return Err(ReadError::EmptySelection(format!("{window}{NO_SUCH_REQUEST}")));
    }
    Ok(requests)
}

impl Requests {
    /// Reads every launch in the files, unless `run` or the filter's window picks among them, and lists the
    /// `slowest` requests.
    pub fn read(
        paths: &[PathBuf],
        run: Option<&str>,
        filter: Filter,
        slowest: usize,
    ) -> Result<Self, ReadError> {
        read_requests(Arc::new(Disk), paths, run, filter, slowest)
    }

    fn of(traces: &mut [Trace], spool: &mut Spool, slowest: usize) -> Result<Self, ReadError> {
        let has_several = traces.len() > 1;
        let mut tally = RequestTally::new(slowest);
        let mut for_listing = Reservation::default();
        let mut crosses_hosts = false;
        let mut problems = Vec::new();
        let mut omissions = Vec::new();
        for trace in traces {
            let mut portions = Portions::new(trace, spool)?;
            let mut has_requests = false;
            let mut crosses_its_hosts = false;
            let count = portions.for_requests(|trace| {
                let explained = explain(trace, &batches(trace), slowest);
                has_requests |= !explained.requests.is_empty();
                crosses_its_hosts |= explained.crosses_hosts;
                tally.add(explained.requests);
                for_listing.raise_to(tally.kept() as u64 * LISTED_REQUEST_BYTES)
            })?;
            let mut disagreements = Disagreements::default();
            portions.for_chunks(|trace| disagreements.add(trace, &batches(trace)))?;
            // What is wrong with another launch says nothing of the request that was asked for.
            if trace.filter.request.is_some() && !has_requests {
                continue;
            }
            crosses_hosts |= crosses_its_hosts;
            let label = |sentence: String| match trace.number {
                Some(number) if has_several => format!("run {number}: {sentence}"),
                _ => sentence,
            };
            problems.extend(problems::sentences_with(trace, &disagreements).into_iter().map(label));
            omissions.extend(requests_in_portions(count).into_iter().chain(trace.omissions()).map(label));
        }
        let (summary, requests) = tally.finish();
        Ok(Self { requests, summary, crosses_hosts, problems, omissions })
    }
}

/// All of a run's requests, slowest first. It is for charts, and so leaves out what they waited behind.
pub fn all_requests(trace: &Trace) -> Vec<Request> {
    explain(trace, &batches(trace), 0).requests
}
