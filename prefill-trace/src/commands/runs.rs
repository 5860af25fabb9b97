//! `prefill-trace runs`: what a folder holds after many restarts.

use std::path::PathBuf;

use anyhow::Result;
use cli_support::Answer;
use serde_json::json;
use trace_report::__private::list_runs;
use trace_service::Need;

use crate::arguments::hosts::Hosts;
use crate::arguments::time::Times;
use crate::present;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Trace files, folders of them, or services as http://HOST:PORT
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    times: Times,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let window = options.times.window()?;
    let runs =
        options.hosts.read(&options.paths, Need::Ends, |source, paths| list_runs(&*source, paths, window))?;
    Answer::new(&json!({ "runs": runs }), options.json, || present::runs(&runs).to_string())
}
