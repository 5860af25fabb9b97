//! `prefill-trace report`: where a trace's time went.

use anyhow::Result;
use cli_support::Answer;
use serde::Serialize;
use trace_report::Report;

use crate::arguments::input::{Filters, Input};
use crate::present;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    input: Input,
    /// Show the whole phase table for each layer, rank or range of prefixes
    #[arg(long, value_enum)]
    by: Option<present::Grouping>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    #[derive(Serialize)]
    struct WithFindings<'a> {
        findings: Vec<present::WordedFinding>,
        #[serde(flatten)]
        report: &'a Report,
    }
    let report = options.input.read(&options.filters)?.report();
    let data = WithFindings { findings: present::findings(&report), report: &report };
    Answer::new(&data, options.json, || present::report(&report, options.by).to_string())
}
