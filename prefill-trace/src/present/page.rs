//! A report or a comparison as one web page, which has no script and loads nothing.

use anyhow::Result;
use cli_support::plain;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;
use trace_report::__private::{all_requests, median, notable_blame};
use trace_report::{Clock, Diff, PrefixRange, Report, Request, Trace, Verdict};
use trace_runtime::__private::schema::phase::CHUNK_TOTAL;

use super::charts::{self, Bar, COLOURS};
use super::document::{Body, Document};
use super::figures::{CLOCKS, owner, title};
use super::request_charts::{self, Origin};
use super::{diff, report};

const MAX_BARS: usize = 14;
const PREFIX_POINTS: usize = 24;
/// So that equal layers are all pale.
const DARKEST_OVER_MEDIAN: f64 = 3.0;

/// A title, and an SVG image.
type Chart = (String, String);

pub(crate) fn report_page(trace: &Trace) -> Result<String> {
    let report = trace.report();
    let mut tables = Document::default();
    report::tables(&mut tables, &report, None);
    let charts = report_charts(trace, &report)?;
    Ok(page(&format!("Prefill trace of {}", report.run), &report::opening(&report), &charts, &tables))
}

pub(super) fn report_charts(trace: &Trace, report: &Report) -> Result<Vec<Chart>> {
    let ranges = trace.by_prefix(PREFIX_POINTS);
    let mut charts = Vec::new();
    if let Some(first_tokens) = &report.time_to_first_token {
        charts = charts_of_requests(&all_requests(trace), first_tokens.summary.longest_wait.as_ref())?;
    }
    for clock in CLOCKS {
        let mut phases: Vec<_> = report.phases.iter().filter(|phase| phase.clock == clock).collect();
        phases.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));
        let bar = |phase: &&trace_report::PhaseSummary| Bar {
            name: owner(&phase.phase).into(),
            value: phase.self_ms,
            interval: None,
            colour: COLOURS[0],
        };
        if !phases.is_empty() {
            let bars: Vec<_> = phases.iter().take(MAX_BARS).map(bar).collect();
            charts.push((title(clock, "by phase"), charts::bars(&bars, "self ms, all ranks")?));
        }
        let curves = phases.iter().take(COLOURS.len()).map(|phase| {
            charts::curve(&phase.phase, &ranges, |range| {
                Some(1e3 * cost(range, &phase.phase, clock)?.self_ms / range.new_tokens.max(1) as f64)
            })
        });
        charts.extend(against_prefix(clock, curves.collect(), "self ms per 1K new tokens and rank")?);
        charts.extend(heat_maps(clock, &[("", report)])?);
    }
    Ok(charts)
}

/// `requests` are slowest first.
fn charts_of_requests(requests: &[Request], longest_wait: Option<&Request>) -> Result<Vec<Chart>> {
    let slowest: Vec<_> = requests.iter().take(MAX_BARS).collect();
    let mut charts = vec![
        ("Time to first token over the day", request_charts::over_the_day(requests)?),
        ("The slowest requests", request_charts::waterfall(&slowest, Origin::EachRequest)?),
    ];
    let in_the_way = longest_wait.map(|waiter| in_the_way_of(waiter, requests)).unwrap_or_default();
    if !in_the_way.is_empty() {
        let rows: Vec<_> = in_the_way.into_iter().chain(longest_wait).collect();
        let image = request_charts::waterfall(&rows, Origin::FirstRequest)?;
        charts.push(("The request that queued longest, under those that it waited behind", image));
    }
    Ok(charts.into_iter().filter_map(|(title, image)| Some((title.into(), image?))).collect())
}

/// Those whose prefills it waited behind, in order of arriving.
fn in_the_way_of<'a>(waiter: &Request, requests: &'a [Request]) -> Vec<&'a Request> {
    let time =
        |request: &Request| Some(request.stretches.first()?.ns.start..request.stretches.last()?.ns.end);
    // An id may have been used at other times too.
    let overlaps = |other: &Request| {
        time(other).zip(time(waiter)).is_some_and(|(its, own)| its.start < own.end && own.start < its.end)
    };
    let is_blamed =
        |other: &Request| notable_blame(waiter).iter().any(|blamed| blamed.request == other.request);
    let mut others: Vec<_> = requests.iter().filter(|other| is_blamed(other) && overlaps(other)).collect();
    others.sort_by_key(|other| other.first_seen);
    others
}

pub(crate) fn diff_page(diff: &Diff, base: &Trace, new: &Trace) -> Result<String> {
    let reports = [base.report(), new.report()];
    let mut charts = Vec::new();
    for clock in CLOCKS {
        let changes = diff.phases.iter().filter(|change| change.clock == clock).take(MAX_BARS);
        let bar = |change: &trace_report::PhaseChange| {
            let colour = match change.verdict {
                Verdict::Slower => COLOURS[1],
                Verdict::Faster => COLOURS[2],
                Verdict::Same => RGBColor(190, 196, 204),
            };
            let in_ms = |percent: f64| percent / 100.0 * change.base_ms;
            let interval = change.low_percent.map(in_ms).zip(change.high_percent.map(in_ms));
            Bar { name: change.phase.clone(), value: change.new_ms - change.base_ms, interval, colour }
        };
        let bars: Vec<_> = changes.map(bar).collect();
        if !bars.is_empty() {
            charts.push((
                title(clock, "added by phase"),
                charts::bars(&bars, "ms per chunk and rank; grey cannot be told from noise")?,
            ));
        }
        let curves = [("base", base), ("new", new)].map(|(name, trace)| {
            charts::curve(name, &trace.by_prefix(PREFIX_POINTS), |range| {
                cost(range, CHUNK_TOTAL, clock)?.ms_per_1k_tokens
            })
        });
        charts.extend(against_prefix(clock, curves.into(), "ms per 1K new tokens")?);
        charts
            .extend(heat_maps(clock, &[(", in the base", &reports[0]), (", in the new run", &reports[1])])?);
    }
    let mut tables = Document::default();
    diff::tables(&mut tables, diff);
    Ok(page(
        &format!("Prefill from {} to {}", reports[0].run, reports[1].run),
        &diff::opening(diff),
        &charts,
        &tables,
    ))
}

fn cost<'a>(range: &'a PrefixRange, phase: &str, clock: Clock) -> Option<&'a trace_report::PhaseCost> {
    range.phases.iter().find(|cost| cost.phase == phase && cost.clock == clock)
}

fn against_prefix(clock: Clock, curves: Vec<charts::Curve>, unit: &str) -> Result<Option<Chart>> {
    let has_line = curves.iter().any(|(_, points)| points.len() > 1);
    if !has_line {
        return Ok(None);
    }
    Ok(Some((title(clock, "against prefix"), charts::curves(&curves, unit)?)))
}

/// All on one scale.
fn heat_maps(clock: Clock, reports: &[(&str, &Report)]) -> Result<Vec<Chart>> {
    let cells = reports.iter().map(|(name, report)| {
        (name, Vec::from_iter(report.layer_by_rank.iter().filter(|cell| cell.clock == clock)))
    });
    let times = cells.clone().flat_map(|(_, cells)| cells).map(|cell| cell.own_ms);
    let max_ms = times.clone().fold(DARKEST_OVER_MEDIAN * median(times), f64::max);
    let chart = |(name, cells): (_, Vec<_>)| {
        Ok((
            title(clock, &format!("by layer and rank, outside collectives{name}")),
            charts::heat_map(&cells, max_ms)?,
        ))
    };
    cells.filter(|(_, cells)| !cells.is_empty()).map(chart).collect()
}

fn page(heading: &str, opening: &Document, charts: &[Chart], tables: &Document) -> String {
    frame(heading, html! { (sections(opening)) (figures(charts)) (sections(tables)) })
}

pub(super) fn figures(charts: &[Chart]) -> Markup {
    html! {
        @for (title, svg) in charts {
            figure { h2 { (title) } (PreEscaped(svg)) }
        }
    }
}

pub(super) fn frame(heading: &str, body: Markup) -> String {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (plain(heading)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (plain(heading)) }
                (body)
            }
        }
    };
    markup.into_string()
}

pub(super) fn sections(document: &Document) -> Markup {
    html! {
        @for section in &document.0 {
            @match &section.body {
                Body::Nothing => p { (plain(&section.title)) },
                Body::Command(line) => p { (plain(&section.title)) " " code { (plain(line)) } },
                Body::List(items) | Body::Warnings(items) => section.warning[matches!(section.body, Body::Warnings(_))] {
                    h2 { (plain(&section.title)) }
                    ul { @for item in items { li { (plain(item)) } } }
                },
                Body::Table(table) => section {
                    @let is_text: Vec<_> = (0..table.header.len()).map(|column| table.is_text(column)).collect();
                    h2 { (plain(&section.title)) }
                    table {
                        tr { @for (cell, is_text) in table.header.iter().zip(&is_text) { th.text[*is_text] { (plain(cell)) } } }
                        @for row in &table.rows {
                            tr { @for (cell, is_text) in row.iter().zip(&is_text) { td.text[*is_text] { (plain(cell)) } } }
                        }
                    }
                },
            }
        }
    }
}
