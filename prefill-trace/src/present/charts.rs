//! Charts as SVG. The library escapes the text that it draws.

use std::collections::BTreeSet;

use anyhow::Result;
use cli_support::plain;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::colors::colormaps::{ColorMap, DerivedColorMap};
use trace_report::{HeatCell, PrefixRange};

use super::figures::{ms, owner, scaled, without_float_noise};

pub(super) const WIDTH: u32 = 960;
pub(super) const FONT: (&str, u32) = ("sans-serif", 16);
pub(super) const GRID: RGBColor = RGBColor(226, 230, 235);
/// Okabe and Ito's colours, which the colour-blind can tell apart.
pub(super) const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

pub(super) struct Bar {
    pub(super) name: String,
    pub(super) value: f64,
    pub(super) interval: Option<(f64, f64)>,
    pub(super) colour: RGBColor,
}

/// A name, and a cost at some prefixes.
pub(super) type Curve = (String, Vec<(f64, f64)>);

pub(super) fn svg(
    height: u32,
    draw: impl FnOnce(&DrawingArea<SVGBackend<'_>, Shift>) -> Result<()>,
) -> Result<String> {
    let mut text = String::new();
    draw(&SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area())?;
    Ok(text)
}

/// The end of a qualified name tells most.
fn label(name: &str) -> String {
    const MAX_CHARS: usize = 28;
    let name = plain(name);
    let extra = name.chars().count().saturating_sub(MAX_CHARS);
    if extra > 0 { "…".chars().chain(name.chars().skip(extra)).collect() } else { name }
}

pub(super) fn tick(value: &f64) -> String {
    if *value >= 1e4 {
        scaled(*value).replace(".0 ", "").replace(' ', "")
    } else {
        without_float_noise(*value).to_string()
    }
}

/// Names the middle of each of a row of cells, which lie around whole numbers.
pub(super) fn cell_name(names: &[String], at: f64) -> String {
    let is_middle = (at - at.round()).abs() < 0.01 && at > -0.1;
    match names.get(at.round() as usize) {
        Some(name) if is_middle => label(name),
        _ => String::new(),
    }
}

pub(super) fn bars(bars: &[Bar], unit: &str) -> Result<String> {
    let ends = bars.iter().flat_map(|bar| bar.interval.map_or([bar.value; 2], <[f64; 2]>::from));
    let left = ends.clone().fold(0.0, f64::min);
    let right = ends.fold(1e-6, f64::max);
    let names: Vec<_> = bars.iter().rev().map(|bar| bar.name.clone()).collect();
    svg(70 + 28 * bars.len() as u32, |area| {
        let mut chart = ChartBuilder::on(area);
        chart.margin(8).margin_right(30).x_label_area_size(48).y_label_area_size(210);
        let mut chart = chart.build_cartesian_2d(left * 1.05..right * 1.05, -0.5..bars.len() as f64 - 0.5)?;
        let name = |at: &f64| cell_name(&names, *at);
        let mut mesh = chart.configure_mesh();
        mesh.disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(FONT)
            .set_tick_mark_size(LabelAreaPosition::Left, 5);
        mesh.y_labels(bars.len() + 1)
            .y_label_formatter(&name)
            .x_label_formatter(&tick)
            .x_desc(unit)
            .draw()?;
        for (bar, row) in bars.iter().rev().zip((0..).map(f64::from)) {
            chart.draw_series([Rectangle::new(
                [(0.0, row - 0.35), (bar.value, row + 0.35)],
                bar.colour.filled(),
            )])?;
            chart.draw_series(
                bar.interval.map(|(low, high)| {
                    ErrorBar::new_horizontal(row, low, bar.value, high, BLACK.filled(), 6)
                }),
            )?;
        }
        Ok(())
    })
}

pub(super) fn curve(
    name: &str,
    ranges: &[PrefixRange],
    cost_ms: impl Fn(&PrefixRange) -> Option<f64>,
) -> Curve {
    let point = |range: &PrefixRange| {
        Some((range.min_prefix_tokens.midpoint(range.max_prefix_tokens) as f64, cost_ms(range)?))
    };
    (owner(name).into(), ranges.iter().filter_map(point).collect())
}

pub(super) fn curves(curves: &[Curve], unit: &str) -> Result<String> {
    let points = curves.iter().flat_map(|(_, points)| points);
    let right = points.clone().map(|&(x, _)| x).fold(1.0, f64::max);
    let top = points.map(|&(_, y)| y).fold(1e-6, f64::max);
    svg(360, |area| {
        let (plot, legend) = area.split_horizontally(WIDTH - 230);
        let mut chart = ChartBuilder::on(&plot);
        let mut chart = chart
            .margin(12)
            .x_label_area_size(48)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..right * 1.03, 0.0..top * 1.05)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).bold_line_style(GRID).label_style(FONT).x_labels(8).y_labels(8);
        mesh.x_label_formatter(&tick).y_label_formatter(&tick).x_desc("prefix tokens").y_desc(unit).draw()?;
        for ((_, points), colour) in curves.iter().zip(COLOURS) {
            chart.draw_series(
                LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2)).point_size(3),
            )?;
        }
        draw_legend(&legend, curves.iter().map(|(name, _)| name.as_str()).zip(COLOURS))
    })
}

pub(super) fn draw_legend<'a>(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    entries: impl IntoIterator<Item = (&'a str, RGBColor)>,
) -> Result<()> {
    for ((name, colour), row) in entries.into_iter().zip(0..) {
        area.draw(&Rectangle::new([(4, 20 + 24 * row), (18, 32 + 24 * row)], colour.filled()))?;
        area.draw(&Text::new(label(name), (24, 20 + 24 * row), FONT))?;
    }
    Ok(())
}

/// White is no time, and the darkest is `max_ms`.
pub(super) fn heat_map(cells: &[&HeatCell], max_ms: f64) -> Result<String> {
    let layers = Vec::from_iter(cells.iter().map(|cell| &cell.layer).collect::<BTreeSet<_>>());
    let ranks = Vec::from_iter(cells.iter().map(|cell| cell.rank).collect::<BTreeSet<_>>().into_iter().rev());
    let layer_names: Vec<_> = layers.iter().map(ToString::to_string).collect();
    let rank_names: Vec<_> = ranks.iter().map(ToString::to_string).collect();
    let shades =
        DerivedColorMap::new(&[WHITE, RGBColor(253, 212, 158), RGBColor(239, 101, 72), RGBColor(127, 0, 0)]);
    let shade = |ms: f64| shades.get_color((ms / max_ms.max(1e-9)).clamp(0.0, 1.0));
    svg(80 + (32 * ranks.len() as u32).clamp(64, 640), |area| {
        let (plot, scale) = area.split_horizontally(WIDTH - 130);
        let mut chart = ChartBuilder::on(&plot);
        chart.margin(12).x_label_area_size(48).y_label_area_size(70);
        let mut chart =
            chart.build_cartesian_2d(-0.5..layers.len() as f64 - 0.5, -0.5..ranks.len() as f64 - 0.5)?;
        let layer_name = |at: &f64| cell_name(&layer_names, *at);
        let rank_name = |at: &f64| cell_name(&rank_names, *at);
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh()
            .label_style(FONT)
            .x_labels(layers.len().min(24) + 1)
            .y_labels(ranks.len().min(24) + 1);
        mesh.x_label_formatter(&layer_name)
            .y_label_formatter(&rank_name)
            .x_desc("layer")
            .y_desc("rank")
            .draw()?;
        chart.draw_series(cells.iter().map(|cell| {
            let x = layers.partition_point(|&layer| *layer < cell.layer) as f64;
            let y = ranks.partition_point(|&rank| rank > cell.rank) as f64;
            Rectangle::new([(x - 0.48, y - 0.47), (x + 0.48, y + 0.47)], shade(cell.own_ms).filled())
        }))?;
        for row in 0..4 {
            let value = max_ms * f64::from(4 - row) / 4.0;
            scale.draw(&Rectangle::new([(4, 12 + 20 * row), (20, 28 + 20 * row)], shade(value).filled()))?;
            scale.draw(&Text::new(format!("{} ms", ms(value)), (26, 14 + 20 * row), FONT))?;
        }
        Ok(())
    })
}
