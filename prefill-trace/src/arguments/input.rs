//! The arguments that say which trace to read, and which part of it.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use trace_report::{Filter, Trace};

use super::numbers::range;

#[derive(Args)]
pub(crate) struct Input {
    /// Trace files, plain, gzip or zstd, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Which run to read, by name, by number or as `latest`, if the files hold several
    #[arg(long)]
    run: Option<String>,
}

#[derive(Args, Default)]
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
    /// Leave out each rank's first N chunks
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_warmup: u64,
    /// Only the chunks of the request with this id, or hash. PREFILL_TRACE_KEY must be as the engine had it
    #[arg(long, value_name = "ID")]
    request: Option<String>,
}

impl Input {
    pub(crate) fn read(&self, filters: &Filters) -> Result<Trace> {
        Ok(Trace::read(&self.paths, self.run.as_deref(), filters.filter())?)
    }
}

impl Filters {
    pub(crate) fn filter(&self) -> Filter {
        let mut filter = Filter::default();
        filter.phases = self.phase.clone();
        filter.ranks = self.rank.clone();
        filter.steps = self.step.clone();
        filter.skip_warmup = self.skip_warmup;
        filter.request = self.request.clone();
        filter.key = std::env::var_os("PREFILL_TRACE_KEY")
            .filter(|key| !key.is_empty())
            .map(|key| key.into_encoded_bytes());
        filter
    }
}
