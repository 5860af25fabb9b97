//! Reports as text for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use trace_report::{Clock, PhaseSummary, PrefixRange, Report};

pub(crate) fn verdict(problems: &[String]) -> String {
    if problems.is_empty() {
        return "The trace is complete.\n".into();
    }
    let list: String = problems.iter().map(|problem| format!("  - {}\n", plain(problem))).collect();
    format!("The trace is INCOMPLETE:\n{list}")
}

pub(crate) fn report(report: &Report) -> String {
    sections(report, usize::MAX, true)
}

/// The costliest phases only.
pub(crate) fn short_report(report: &Report) -> String {
    sections(report, 12, false)
}

fn sections(report: &Report, most_phases: usize, with_prefixes: bool) -> String {
    let mut sections = Vec::new();
    if !report.complete {
        sections.push(verdict(&report.problems));
    }
    let (ranks, chunks) = (counted(report.ranks.len(), "rank"), counted(report.chunks, "chunk"));
    sections.push(format!("Run {}: {ranks}, {chunks}.\n", plain(&report.run)));
    for (clock, name) in [(Clock::Cuda, "GPU time (CUDA events)"), (Clock::Host, "Host time")] {
        let phases: Vec<_> = report.phases.iter().filter(|summary| summary.clock == clock).collect();
        if phases.is_empty() {
            continue;
        }
        sections.push(format!("{name} by phase, all ranks\n{}", phase_table(&phases, most_phases)));
        if with_prefixes && report.by_prefix.len() > 1 {
            let table = prefix_table(&phases, &report.by_prefix);
            sections.push(format!(
                "{name} by prefix tokens, in ms per chunk and rank, without the first chunk\n{table}"
            ));
        }
    }
    sections.extend(Some(remarks(report)).filter(|remarks| !remarks.is_empty()));
    sections.join("\n")
}

fn phase_table(phases: &[&PhaseSummary], most: usize) -> String {
    let all_self_ms: f64 = phases.iter().map(|summary| summary.self_ms).sum();
    let row = |summary: &&PhaseSummary| {
        let share = if all_self_ms > 0.0 { 100.0 * summary.self_ms / all_self_ms } else { 0.0 };
        vec![
            plain(&summary.phase),
            summary.count.to_string(),
            ms(summary.total_ms),
            ms(summary.self_ms),
            format!("{share:.1}"),
            ms(summary.median_ms),
            ms(summary.p95_ms),
            summary.failed.to_string(),
        ]
    };
    let header = ["phase", "count", "total ms", "self ms", "self %", "median ms", "p95 ms", "failed"];
    table(header.map(String::from).into(), phases.iter().take(most).map(row))
}

fn prefix_table(phases: &[&PhaseSummary], ranges: &[PrefixRange]) -> String {
    let title = |range: &PrefixRange| match (range.min_prefix_tokens, range.max_prefix_tokens) {
        (low, high) if low == high => low.to_string(),
        (low, high) => format!("{low}-{high}"),
    };
    let row = |summary: &&PhaseSummary| {
        let cost_in = |range: &PrefixRange| {
            let cost =
                range.phases.iter().find(|cost| (&cost.phase, cost.clock) == (&summary.phase, summary.clock));
            cost.map(|cost| cost.ms_per_chunk)
        };
        let costs: Vec<_> = ranges.iter().map(cost_in).collect();
        let growth = match costs[..] {
            [Some(first), .., Some(last)] if first > 0.0 => format!("{:.1}x", last / first),
            _ => "-".into(),
        };
        let costs = costs.iter().map(|cost| cost.map_or("-".into(), ms));
        [plain(&summary.phase)].into_iter().chain(costs).chain([growth]).collect()
    };
    let header = ["phase".into()].into_iter().chain(ranges.iter().map(title)).chain(["growth".into()]);
    table(header.collect(), phases.iter().map(row))
}

fn remarks(report: &Report) -> String {
    let mut remarks = String::new();
    for late in report.stragglers.iter().take(3) {
        remarks += &format!(
            "Rank {} kept the others waiting {} ms in collectives.\n",
            late.rank,
            ms(late.caused_wait_ms)
        );
    }
    let skipped = |reason: &str| {
        report.skipped.iter().filter(|skip| skip.reason == reason).map(|skip| &skip.phase).collect()
    };
    let is_unexplained = |phase: &&String| report.skipped.iter().all(|skip| skip.phase != **phase);
    let lists: [(&str, Vec<_>); 3] = [
        ("Compiled away by torch.compile", skipped("torch_compile")),
        ("Not timed inside a CUDA graph capture", skipped("graph_capture")),
        ("Probes that never fired", report.never_fired.iter().filter(is_unexplained).collect()),
    ];
    for (title, phases) in lists.iter().filter(|(_, phases)| !phases.is_empty()) {
        const SHOWN: usize = 12;
        let names: Vec<_> = phases.iter().take(SHOWN).map(|phase| plain(phase)).collect();
        let more = if phases.len() > SHOWN {
            format!(" and {} more (see --json)", phases.len() - SHOWN)
        } else {
            "".into()
        };
        remarks += &format!("{title}: {}{more}\n", names.join(", "));
    }
    remarks
}

pub(crate) fn table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt() + "\n"
}

fn ms(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 3 } else { 1 })
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Names come from a file, and must not steer the terminal.
fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}
