//! The arguments that say which trace to read, and which part of it.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use trace_report::__private::{Check, read_check, read_report, read_trace};
use trace_report::{Filter, Report, Trace};
use trace_service::Need;

use super::hosts::Hosts;
use super::numbers::range;
use super::time::Times;

#[derive(Args)]
pub(crate) struct Input {
    /// Trace files, plain, gzip or zstd, folders of them, or services as http://HOST:PORT
    #[arg(required = true, value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,
    /// Which run to read, by name, by number or as `latest`, if the files hold several
    #[arg(long)]
    pub(crate) run: Option<String>,
    #[command(flatten)]
    pub(crate) hosts: Hosts,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub(crate) struct Filters {
    /// Only these phases; * stands for any text, as in 'indexer*'
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    phase: Vec<String>,
    /// Only these ranks, as in 0,4-7
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = range)]
    rank: Vec<RangeInclusive<u64>>,
    /// Only these steps, as in 5,10-20,100-
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = range)]
    step: Vec<RangeInclusive<u64>>,
    #[command(flatten)]
    requests: RequestFilters,
}

/// The filters that also apply to whole requests.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub(crate) struct RequestFilters {
    /// Leave out each rank's first N chunks, and the requests that began in them
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_warmup: u64,
    /// Only the request with this id, X-Request-Id or hash. PREFILL_TRACE_KEY must be as the engine had it
    #[arg(long, value_name = "ID")]
    pub(crate) request: Option<String>,
    #[command(flatten)]
    times: Times,
}

impl Input {
    pub(crate) fn read(&self, filters: &Filters) -> Result<Trace> {
        let filter = filters.filter()?;
        self.hosts.read(&self.paths, Need::Rows, |source, paths| {
            read_trace(source, paths, self.run.as_deref(), filter)
        })
    }

    pub(crate) fn report(&self, filters: &Filters) -> Result<Report> {
        let filter = filters.filter()?;
        self.hosts.read(&self.paths, Need::Rows, |source, paths| {
            read_report(source, paths, self.run.as_deref(), filter)
        })
    }

    /// All of the run that ran at these times.
    pub(crate) fn check(&self, times: &Times) -> Result<Check> {
        let window = times.window()?;
        self.hosts.read(&self.paths, Need::Rows, |source, paths| {
            read_check(source, paths, self.run.as_deref(), window)
        })
    }
}

impl Filters {
    pub(crate) fn filter(&self) -> Result<Filter> {
        let mut filter = self.requests.filter()?;
        filter.phases = self.phase.clone();
        filter.ranks = self.rank.clone();
        filter.steps = self.step.clone();
        Ok(filter)
    }
}

impl RequestFilters {
    pub(crate) fn filter(&self) -> Result<Filter> {
        let mut filter = Filter::default();
        filter.skip_warmup = self.skip_warmup;
        filter.request = self.request.clone();
        filter.key = engine_key();
        filter.window = self.times.window()?;
        Ok(filter)
    }
}

/// What the engine hashed request ids with.
pub(crate) fn engine_key() -> Option<Vec<u8>> {
    std::env::var_os("PREFILL_TRACE_KEY").filter(|key| !key.is_empty()).map(|key| key.into_encoded_bytes())
}
