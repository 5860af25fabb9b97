//! `prefill-trace check`: whether a trace is complete.

use anyhow::Result;
use cli_support::Answer;
use serde_json::json;

use crate::arguments::input::Input;
use crate::arguments::time::Times;
use crate::present;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    times: Times,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let trace = options.input.read_whole(&options.times)?;
    let problems = trace.problems();
    let omissions = trace.omissions();
    let data = json!({ "complete": problems.is_empty(), "problems": problems, "omissions": omissions });
    let answer = Answer::new(&data, options.json, || present::check(&problems, &omissions).to_string())?;
    Ok(answer.failing_if(!problems.is_empty()))
}
