//! The answer that `prefill-trace requests` shows: the slowest requests, over any number of launches.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::analysis::batches::batches;
use crate::analysis::problems;
use crate::analysis::requests::summary::RequestSummary;
use crate::analysis::requests::{Request, explain};
use crate::error::ReadError;
use crate::model::Trace;
use crate::model::filter::Filter;
use crate::read::selection::NO_SUCH_REQUEST;
use crate::read::{Wanted, read_runs};
use crate::source::{Disk, Source};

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
    let traces = read_runs(source, paths, wanted, filter)?;
    let requests = Requests::of(&traces, slowest);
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

    fn of(traces: &[Trace], slowest: usize) -> Self {
        let mut requests = Vec::new();
        let mut crosses_hosts = false;
        let mut problems = Vec::new();
        let mut omissions = Vec::new();
        for trace in traces {
            let batches = batches(trace);
            let explained = explain(trace, &batches, slowest);
            // What is wrong with another launch says nothing of the request that was asked for.
            if trace.filter.request.is_some() && explained.requests.is_empty() {
                continue;
            }
            requests.extend(explained.requests);
            crosses_hosts |= explained.crosses_hosts;
            let label = |sentence: String| match trace.number {
                Some(number) if traces.len() > 1 => format!("run {number}: {sentence}"),
                _ => sentence,
            };
            problems.extend(problems::sentences(trace, &batches).into_iter().map(label));
            omissions.extend(trace.omissions().into_iter().map(label));
        }
        requests.sort_by(|a, b| b.known_ms().total_cmp(&a.known_ms()));
        let summary = RequestSummary::new(&requests);
        requests.truncate(slowest);
        Self { requests, summary, crosses_hosts, problems, omissions }
    }
}

/// All of a run's requests, slowest first. It is for charts, and so leaves out what they waited behind.
pub fn all_requests(trace: &Trace) -> Vec<Request> {
    explain(trace, &batches(trace), 0).requests
}
