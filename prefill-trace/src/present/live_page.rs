//! The page that a service shows: how its ranks are now, and the report for the last minutes.

use anyhow::Result;
use cli_support::plain;
use jiff::Timestamp;
use maud::{Markup, html};
use trace_report::__private::{lasting_problems, local_time, zone_name};
use trace_report::Trace;
use trace_service::Overview;

use super::document::Document;
use super::page::{figures, frame, report_charts, sections};
use super::{report, status};

const AGES: [(&str, &str); 4] = [("5m", "5 minutes"), ("15m", "15 minutes"), ("1h", "hour"), ("24h", "day")];

pub(crate) fn live_page(overview: &Overview) -> Result<String> {
    let now = Timestamp::now();
    let states = match &overview.status {
        Ok(current) => sections(&status::states(current)),
        Err(cause) => absence("No rank can be shown", cause),
    };
    let report = match &overview.trace {
        Ok(trace) => report_part(trace)?,
        Err(cause) => absence("There is nothing to report", cause),
    };
    let body = html! {
        p { "As of " (local_time(now)) " " (zone_name(now)) ". Only this host's ranks are shown." }
        (states)
        h1 { "What ran " (overview.window) }
        nav {
            "Show the last"
            @for (age, words) in AGES { " " a href={ "?since=" (age) } { (words) } }
        }
        (report)
    };
    Ok(frame(&format!("Prefill on {}", overview.host), body))
}

/// The slowest requests come before the charts, since they are what most visitors look for.
fn report_part(trace: &Trace) -> Result<Markup> {
    let mut report = trace.report();
    // Otherwise a healthy server's page would always open with a warning.
    report.problems = lasting_problems(trace);
    let mut opening = report::opening(&report);
    report::first_token_tables(&mut opening, &report);
    let mut tables = Document::default();
    report::chunk_tables(&mut tables, &report, None);
    Ok(html! { (sections(&opening)) (figures(&report_charts(trace, &report)?)) (sections(&tables)) })
}

fn absence(what: &str, cause: &str) -> Markup {
    let mut lines = cause.lines().map(plain);
    html! {
        p { (what) ": " (lines.next().unwrap_or_default()) }
        @for line in lines { p { (line) } }
    }
}
