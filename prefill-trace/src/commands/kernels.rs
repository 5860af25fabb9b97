//! `prefill-trace kernels`: why a phase is slow, from a capture or from `torch.profiler` files.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use cli_support::Answer;
use trace_report::{Filter, Kernels};

use crate::arguments::hosts::ensure_local;
use crate::arguments::numbers::range;
use crate::arguments::time::Times;
use crate::present;

const SHOWN_AS_TEXT: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A capture, a trace folder for its latest capture, or torch.profiler files: plain, gzip or zstd, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// How many kernels to list [default: 20, or all with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only the kernels of these phases; * stands for any text, as in 'indexer*'
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', help_heading = "Filters")]
    phase: Vec<String>,
    /// Only these ranks, as in 0,4-7
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = range, help_heading = "Filters")]
    rank: Vec<RangeInclusive<u64>>,
    /// Only these steps of a capture, as in 5,10-20
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = range, help_heading = "Filters")]
    step: Vec<RangeInclusive<u64>>,
    #[command(flatten)]
    times: Times,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    options.paths.iter().try_for_each(|path| ensure_local(path, "kernels"))?;
    let mut filter = Filter::default();
    filter.phases = options.phase.clone();
    filter.ranks = options.rank.clone();
    filter.steps = options.step.clone();
    filter.window = options.times.window()?;
    let mut kernels = Kernels::read(&options.paths, &filter)?;
    let count = kernels.kernels.len();
    kernels.kernels.truncate(options.top.unwrap_or(if options.json { count } else { SHOWN_AS_TEXT }));
    Answer::new(&kernels, options.json, || present::kernels(&kernels, count).to_string())
}
