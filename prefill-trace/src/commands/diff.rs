//! `prefill-trace diff`: compares two runs, or several pairs of runs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use cli_support::{Answer, plain, say};
use trace_report::__private::{over_limit, read_trace};
use trace_report::{Diff, ReadError, Trace};
use trace_service::Need;

use crate::arguments::hosts::Hosts;
use crate::arguments::input::Filters;
use crate::arguments::numbers::amount;
use crate::{output_file, present};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The trace from before the change: a file, a folder, or the URLs of its services with commas between them
    base: PathBuf,
    /// The trace from after it
    new: PathBuf,
    /// Further pairs of runs. With five or more, a machine that was slow for a whole run is not taken for a change
    #[arg(value_name = "BASE NEW")]
    more: Vec<PathBuf>,
    /// Exit with 1 if a phase or the whole workload is slower, and by more than this
    #[arg(long, value_name = "PERCENT", value_parser = amount('%'))]
    fail_over: Option<f64>,
    /// Call a phase the same unless its whole interval is further than this from no change
    #[arg(long, value_name = "PERCENT", default_value_t = 1.0, value_parser = amount('%'))]
    threshold: f64,
    /// Which run of BASE to read, if it holds several
    #[arg(long, value_name = "RUN")]
    base_run: Option<String>,
    /// Which run of NEW to read, if it holds several
    #[arg(long, value_name = "RUN")]
    new_run: Option<String>,
    /// Also write the comparison as one offline web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let (more_pairs, unpaired) = options.more.as_chunks();
    ensure!(unpaired.is_empty(), "the traces must come in pairs: BASE NEW BASE NEW ..");
    let read_base = |path| read(path, options.base_run.as_deref(), "--base-run", options);
    let read_new = |path| read(path, options.new_run.as_deref(), "--new-run", options);
    let base = read_base(&options.base)?;
    let new = read_new(&options.new)?;
    let mut repeats = vec![base.diff(&new, options.threshold)];
    for [base, new] in more_pairs {
        repeats.push(read_base(base)?.diff(&read_new(new)?, options.threshold));
    }
    let diff = Diff::over_repeats(repeats).context("there is no pair of runs")?;
    if let Some(file) = &options.html {
        let page = present::diff_page(&diff, &base, &new)?;
        output_file::write(file, &[&base, &new], |out| out.write_all(page.as_bytes()))?;
    }
    let mut answer = Answer::new(&diff, options.json, || present::diff(&diff).to_string())?;
    if let Some(limit) = options.fail_over {
        answer.status = check_limit(&diff, limit);
    }
    Ok(answer)
}

/// `run_flag` is the option that picks this trace's run, which an error must name in place of `--run`.
fn read(path: &Path, run: Option<&str>, run_flag: &str, options: &Options) -> Result<Trace> {
    let explain = |error: anyhow::Error| match error.downcast_ref() {
        Some(ReadError::WhichRun { .. }) => anyhow!("{}", error.to_string().replace("--run", run_flag)),
        _ => error,
    };
    let filter = options.filters.filter()?;
    let trace = options
        .hosts
        .read(&[path.to_owned()], Need::Rows, |source, paths| read_trace(source, paths, run, filter));
    trace.map_err(explain).with_context(|| path.display().to_string())
}

/// Returns the exit status for `--fail-over`, and says why if it is not 0.
fn check_limit(diff: &Diff, limit: f64) -> u8 {
    let Some(slower) = over_limit(diff, limit) else {
        say("error: too few chunks are of like shape for --fail-over to judge; run the same prompts in both");
        return 2;
    };
    let mut names = Vec::from_iter(slower.is_workload.then(|| "the workload".to_owned()));
    names.extend(slower.phases.iter().map(|change| plain(&change.phase)));
    if names.is_empty() {
        return 0;
    }
    say(format_args!("Slower by more than {limit}%: {}", names.join(", ")));
    1
}
