//! `prefill-trace fit`: how each phase grows with the prefix.

use anyhow::Result;
use cli_support::Answer;

use crate::arguments::input::{Filters, Input};
use crate::arguments::numbers::tokens;
use crate::present;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    input: Input,
    /// Estimate the prefill of a prompt of this length, as in 400000, 400K or 1M
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    predict: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let fit = options.input.read(&options.filters)?.fit(options.predict);
    Answer::new(&fit, options.json, || present::fit(&fit, options.predict).to_string())
}
