//! `prefill-trace check`: whether a trace is complete.

use anyhow::Result;
use cli_support::Answer;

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
    let check = options.input.check(&options.times)?;
    let answer =
        Answer::new(&check, options.json, || present::check(&check.problems, &check.omissions).to_string())?;
    Ok(answer.failing_if(!check.complete))
}
