//! `report`, `check`, `fit` and `diff`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use cli_support::{Answer, plain, say};
use serde::Serialize;
use trace_report::{Diff, ReadError, Report, Trace, Verdict};

use crate::input::{Filters, Input, amount};
use crate::{export, present};

#[derive(Args)]
pub(crate) struct ReportOptions {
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

pub(crate) fn report(options: &ReportOptions) -> Result<Answer> {
    #[derive(Serialize)]
    struct WithFindings<'a> {
        findings: Vec<present::Finding>,
        #[serde(flatten)]
        report: &'a Report,
    }
    let report = options.input.read(&options.filters)?.report();
    let data = WithFindings { findings: present::findings(&report), report: &report };
    Answer::new(&data, options.json, || present::report(&report, options.by).to_string())
}

#[derive(Args)]
pub(crate) struct CheckOptions {
    #[command(flatten)]
    input: Input,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn check(options: &CheckOptions) -> Result<Answer> {
    let trace = options.input.read(&Filters::default())?;
    let (problems, omissions) = (trace.problems(), trace.omissions());
    let data =
        serde_json::json!({ "complete": problems.is_empty(), "problems": problems, "omissions": omissions });
    Ok(Answer::new(&data, options.json, || present::check(&problems, &omissions).to_string())?
        .failing_if(!problems.is_empty()))
}

#[derive(Args)]
pub(crate) struct FitOptions {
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

fn tokens(text: &str) -> Result<u64, &'static str> {
    let count = text.to_ascii_lowercase().replace('_', "").replace('k', "e3").replace('m', "e6").parse().ok();
    count
        .filter(|count| (1.0..1e12).contains(count))
        .map(|count: f64| count as u64)
        .ok_or("use a count such as 400000, 400K or 1M")
}

pub(crate) fn fit(options: &FitOptions) -> Result<Answer> {
    let fit = options.input.read(&options.filters)?.fit(options.predict);
    Answer::new(&fit, options.json, || present::fit(&fit, options.predict).to_string())
}

#[derive(Args)]
pub(crate) struct DiffOptions {
    /// The trace from before the change: a file or a folder
    base: PathBuf,
    /// The trace from after it
    new: PathBuf,
    /// Further pairs of runs. With five or more, a machine that was slow for a whole run is not taken for a change
    #[arg(value_name = "BASE NEW")]
    more: Vec<PathBuf>,
    /// Exit with 1 if a phase is slower, and by more than this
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
    filters: Filters,
}

pub(crate) fn diff(options: &DiffOptions) -> Result<Answer> {
    let (more, unpaired) = options.more.as_chunks();
    ensure!(unpaired.is_empty(), "the traces must come in pairs: BASE NEW BASE NEW ..");
    let read = |path: &PathBuf, run: &Option<String>, flag: &str| {
        let trace = Trace::read(std::slice::from_ref(path), run.as_deref(), options.filters.filter());
        let explain = |error| match error {
            ReadError::WhichRun { .. } => anyhow!("{}", error.to_string().replace("--run", flag)),
            error => error.into(),
        };
        trace.map_err(explain).with_context(|| path.display().to_string())
    };
    let (base, new) = (
        read(&options.base, &options.base_run, "--base-run")?,
        read(&options.new, &options.new_run, "--new-run")?,
    );
    let mut repeats = vec![base.diff(&new, options.threshold)];
    for [base, new] in more {
        repeats.push(
            read(base, &options.base_run, "--base-run")?
                .diff(&read(new, &options.new_run, "--new-run")?, options.threshold),
        );
    }
    let diff = Diff::over_repeats(repeats).context("there is no pair of runs")?;
    if let Some(file) = &options.html {
        let page = present::diff_page(&diff, &base, &new)?;
        export::write_to(file, &[&base, &new], |out| out.write_all(page.as_bytes()))?;
    }
    let mut answer = Answer::new(&diff, options.json, || present::diff(&diff).to_string())?;
    let Some(limit) = options.fail_over else { return Ok(answer) };
    let is_over = |change: &&trace_report::PhaseChange| {
        change.verdict == Verdict::Slower && change.delta_percent > Some(limit)
    };
    let over: Vec<_> = diff.phases.iter().filter(is_over).map(|change| plain(&change.phase)).collect();
    if !over.is_empty() {
        say(format_args!("Slower by more than {limit}%: {}", over.join(", ")));
        answer.status = 1;
    } else if diff.phases.iter().all(|change| change.low_percent.is_none()) {
        say("error: too few chunks are of like shape for --fail-over to judge; run the same prompts in both");
        answer.status = 2;
    }
    Ok(answer)
}
