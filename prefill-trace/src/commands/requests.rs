//! `prefill-trace requests`: why a request's first token was slow.

use anyhow::Result;
use cli_support::Answer;
use trace_report::__private::read_requests;
use trace_service::Need;

use crate::arguments::input::{Input, RequestFilters};
use crate::present;

const SHOWN_AS_TEXT: usize = 10;

#[derive(clap::Args)]
#[command(mut_arg("run", |run| run.help("Only the runs of this name, the run of this number, or `latest` [default: all]")))]
pub(crate) struct Options {
    #[command(flatten)]
    input: Input,
    /// How many requests to list [default: 10, or all with --json]
    #[arg(long, value_name = "N")]
    slowest: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: RequestFilters,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let Options { input, slowest, json, filters } = options;
    let slowest = slowest.unwrap_or(if *json { usize::MAX } else { SHOWN_AS_TEXT });
    let filter = filters.filter()?;
    let requests = input.hosts.read(&input.paths, Need::Rows, |source, paths| {
        read_requests(source, paths, input.run.as_deref(), filter, slowest)
    })?;
    let layout = if filters.request.is_some() { present::followed_requests } else { present::requests };
    Answer::new(&requests, *json, || layout(&requests).to_string())
}
