//! `prefill-trace runs`: what a folder holds after many restarts.

use std::path::PathBuf;

use anyhow::Result;
use cli_support::Answer;
use serde_json::json;
use trace_report::__private::{Disk, list_runs};

use crate::arguments::time::Times;
use crate::present;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Trace files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    times: Times,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let runs = list_runs(&Disk, &options.paths, options.times.window()?)?;
    Answer::new(&json!({ "runs": runs }), options.json, || present::runs(&runs).to_string())
}
