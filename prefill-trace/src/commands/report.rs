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

/// What `--json` prints.
#[derive(Serialize)]
pub(super) struct WithFindings<'a> {
    findings: Vec<present::WordedFinding>,
    #[serde(flatten)]
    report: &'a Report,
}

impl<'a> WithFindings<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        Self { findings: present::findings(report), report }
    }
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let report = options.input.report(&options.filters)?;
    Answer::new(&WithFindings::new(&report), options.json, || {
        present::report(&report, options.by).to_string()
    })
}
