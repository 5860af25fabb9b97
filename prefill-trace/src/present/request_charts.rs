//! The charts of requests: their time to first token over the day, and waterfalls.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use plotters::prelude::*;
use trace_report::__private::percentile;
use trace_report::{Part, Request};

use super::charts::{COLOURS, FONT, GRID, WIDTH, cell_name, draw_legend, svg, tick};
use super::request_words::{name, short};

const TIME_BINS: f64 = 120.0;
const LEGEND_WIDTH: u32 = 170;

/// The median, the 95th percentile and the slowest of each stretch of time. `None` if no request has both times.
pub(super) fn over_the_day(requests: &[Request]) -> Result<Option<String>> {
    let timed = requests.iter().filter(|request| request.had_first_token);
    let times: Vec<_> = timed.filter_map(|request| request.arrived.zip(request.elapsed_ms)).collect();
    let Some(first) = times.iter().map(|(arrived, _)| *arrived).min() else { return Ok(None) };
    let seconds = |time: Timestamp| time.duration_since(first).as_secs_f64();
    let length = times.iter().map(|(arrived, _)| seconds(*arrived)).fold(1.0, f64::max);
    let top = times.iter().map(|(_, ms)| *ms).fold(1e-6, f64::max);
    let mut bins = BTreeMap::<u32, Vec<f64>>::new();
    for (arrived, ms) in times {
        bins.entry((seconds(arrived) / length * TIME_BINS).round() as u32).or_default().push(ms);
    }
    let format = match length {
        ..20.0 => "%H:%M:%S%.1f",
        ..86_400.0 => "%H:%M:%S",
        _ => "%m-%d %H:%M",
    };
    let start = first.to_zoned(TimeZone::system());
    let clock =
        |at: &f64| start.saturating_add(SignedDuration::from_secs_f64(*at)).strftime(format).to_string();
    let series = [("slowest", 1.0, COLOURS[1]), ("p95", 0.95, COLOURS[4]), ("median", 0.5, COLOURS[0])];
    let image = svg(340, |area| {
        let (plot, legend) = area.split_horizontally(WIDTH - LEGEND_WIDTH);
        let mut chart = ChartBuilder::on(&plot);
        chart.margin(12).margin_right(40).x_label_area_size(48).y_label_area_size(70);
        let mut chart = chart.build_cartesian_2d(-0.02 * length..1.02 * length, 0.0..top * 1.05)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(GRID).label_style(FONT).x_labels(6).y_labels(8);
        mesh.x_label_formatter(&clock).y_label_formatter(&tick).y_desc("ms");
        mesh.x_desc(start.strftime("arrival, from %Y-%m-%d (%Z)").to_string()).draw()?;
        for (_, fraction, colour) in series {
            chart.draw_series(bins.iter_mut().map(|(bin, times)| {
                Circle::new(
                    (f64::from(*bin) / TIME_BINS * length, percentile(times, fraction)),
                    3,
                    colour.filled(),
                )
            }))?;
        }
        draw_legend(&legend, series.map(|(name, _, colour)| (name, colour)))
    })?;
    Ok(Some(image))
}

fn colour(part: Part) -> RGBColor {
    COLOURS[match part {
        Part::Compute => 0,
        Part::Queue => 1,
        Part::Sampling => 2,
        Part::KvWait => 3,
        Part::BetweenChunks => 4,
        Part::FrontEnd => 5,
    }]
}

/// Where a waterfall's time starts.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// Each row has its own.
    EachRequest,
    /// All rows share that of the earliest.
    FirstRequest,
}

/// A row for each request, with its parts in the order of time. `None` if none has any.
pub(super) fn waterfall(requests: &[&Request], origin: Origin) -> Result<Option<String>> {
    let start_ns = |request: &Request| request.stretches.first().map(|first| first.ns.start);
    let rows: Vec<_> =
        requests.iter().rev().filter_map(|request| Some((*request, start_ns(request)?))).collect();
    let Some(earliest_ns) = rows.iter().map(|(_, start_ns)| *start_ns).min() else { return Ok(None) };
    let mut bars = Vec::new();
    for ((request, own_start_ns), row) in rows.iter().zip((0..).map(f64::from)) {
        let origin_ns = match origin {
            Origin::EachRequest => *own_start_ns,
            Origin::FirstRequest => earliest_ns,
        };
        let at = |ns: u64| (ns - origin_ns) as f64 / 1e6;
        for stretch in &request.stretches {
            bars.push((
                [(at(stretch.ns.start), row - 0.35), (at(stretch.ns.end), row + 0.35)],
                colour(stretch.part),
            ));
        }
    }
    let right = bars.iter().map(|([_, (end, _)], _)| *end).fold(1e-6, f64::max);
    let names: Vec<_> = rows.iter().map(|(request, _)| short(&request.request).to_owned()).collect();
    let unit = match origin {
        Origin::EachRequest => "ms from each request's start",
        Origin::FirstRequest => "ms from the first one's start",
    };
    let image = svg((70 + 28 * rows.len() as u32).max(180), |area| {
        let (plot, legend) = area.split_horizontally(WIDTH - LEGEND_WIDTH);
        let mut chart = ChartBuilder::on(&plot);
        chart.margin(8).margin_right(30).x_label_area_size(48).y_label_area_size(100);
        let mut chart = chart.build_cartesian_2d(0.0..right * 1.02, -0.5..rows.len() as f64 - 0.5)?;
        let row_name = |at: &f64| cell_name(&names, *at);
        let mut mesh = chart.configure_mesh();
        mesh.disable_y_mesh().max_light_lines(0).bold_line_style(GRID).label_style(FONT).x_labels(8);
        mesh.y_labels(rows.len() + 1)
            .y_label_formatter(&row_name)
            .x_label_formatter(&tick)
            .x_desc(unit)
            .draw()?;
        chart.draw_series(bars.iter().map(|(corners, colour)| Rectangle::new(*corners, colour.filled())))?;
        draw_legend(&legend, Part::ALL.map(|part| (name(part), colour(part))))
    })?;
    Ok(Some(image))
}
