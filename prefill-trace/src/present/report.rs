//! The layout of `report` and `check`.

use trace_report::__private::{local_time, zone_name};
use trace_report::{Clock, PhaseSummary, PrefixRange, Report, Setup};
use trace_runtime::__private::schema::phase::CHUNK_TOTAL;

use super::cause_words;
use super::document::{Document, Table};
use super::figures::*;
use super::findings::findings;
use super::group_table::{Group, group_table};
use super::requests::{parts_table, request_tables, slowest_tables};

const SLOW_CHUNK_ROWS: usize = 5;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Grouping {
    Layer,
    Rank,
    Prefix,
}

pub(crate) fn check(problems: &[String], omissions: &[String]) -> Document {
    let mut document = Document::default();
    document.problems(problems);
    if problems.is_empty() {
        document.say("The trace is complete.");
    }
    document.list("Left out on purpose:", omissions.into());
    document
}

/// What stands before the tables.
pub(super) fn opening(report: &Report) -> Document {
    let mut document = Document::default();
    document.problems(&first_few(&report.problems));
    let run = format!(
        "Run {}: {}, {}.",
        report.run,
        counted(report.ranks.len(), "rank"),
        counted(report.chunks, "chunk")
    );
    match Vec::from_iter(findings(report).into_iter().map(|finding| finding.text)) {
        none if none.is_empty() => document.say(run),
        findings => document.list(&run, findings),
    }
    let times = report.started.zip(report.ended).map(|(started, ended)| {
        format!("The chunks ran from {} to {} {}.", local_time(started), local_time(ended), zone_name(ended))
    });
    let about: Vec<_> = [times, setup(&report.setup)].into_iter().flatten().collect();
    if !about.is_empty() {
        document.say(about.join(" "));
    }
    if report.ranks_renumbered {
        document.say(
            "Its replicas each count their ranks from 0. Here they are numbered one replica after another.",
        );
    }
    document.list("Left out on purpose:", first_few(&report.omissions));
    document
}

/// There may be one for each of hundreds of ranks, and the findings must stay in sight.
fn first_few(sentences: &[String]) -> Vec<String> {
    const SHOWN: usize = 6;
    match sentences.split_at_checked(SHOWN) {
        Some((first, rest)) if rest.len() > 1 => {
            [first, &[format!("and {} more, which `prefill-trace check` lists", rest.len())]].concat()
        }
        _ => sentences.into(),
    }
}

/// `None` if the trace says nothing of it.
fn setup(setup: &Setup) -> Option<String> {
    let version = setup.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let mut facts = Vec::from_iter(setup.engine.as_ref().map(|engine| format!("{engine}{version}")));
    facts.extend(setup.model.as_ref().map(|model| format!("model {model}")));
    facts.extend(setup.parallel.iter().map(|(group, size)| format!("{group} {size}")));
    facts.extend(setup.token_budget.map(|tokens| format!("{tokens} tokens a chunk")));
    facts.extend(setup.card.as_ref().map(|card| format!("on {card}")));
    (!facts.is_empty()).then(|| format!("Setup: {}.", facts.join(", ")))
}

/// The findings and the costliest phases.
pub(crate) fn short_report(report: &Report) -> Document {
    let mut document = opening(report);
    phase_tables(&mut document, &report.phases, "by phase, all ranks", 12);
    untimed_probes(&mut document, report);
    document
}

pub(crate) fn report(report: &Report, by: Option<Grouping>) -> Document {
    let mut document = opening(report);
    tables(&mut document, report, by);
    document
}

pub(super) fn tables(document: &mut Document, report: &Report, by: Option<Grouping>) {
    first_token_tables(document, report);
    chunk_tables(document, report, by);
}

pub(super) fn chunk_tables(document: &mut Document, report: &Report, by: Option<Grouping>) {
    request_table(document, report);
    phase_tables(document, &report.phases, "by phase, all ranks", usize::MAX);
    for clock in CLOCKS {
        if by == Some(Grouping::Prefix) {
            for range in &report.by_prefix {
                range_table(document, range, clock);
            }
        } else {
            prefix_table(document, report, clock);
        }
    }
    let ranks = report.by_rank.iter().map(|rank| Group { name: rank.rank.to_string(), phases: &rank.phases });
    group_tables(document, "rank", ranks.collect(), by == Some(Grouping::Rank));
    let layers =
        report.by_layer.iter().map(|layer| Group { name: layer.layer.to_string(), phases: &layer.phases });
    group_tables(document, "layer", layers.collect(), by == Some(Grouping::Layer));
    collective_tables(document, report);
    slow_tables(document, report);
    rate_tables(document, report);
    untimed_probes(document, report);
}

fn group_tables(document: &mut Document, noun: &str, groups: Vec<Group<'_>>, in_full: bool) {
    if in_full {
        for group in groups {
            phase_tables(document, group.phases, &format!("in {noun} {}", group.name), usize::MAX);
        }
    } else {
        for clock in CLOCKS {
            group_table(document, noun, &groups, clock);
        }
    }
}

fn phase_tables(document: &mut Document, phases: &[PhaseSummary], scope: &str, max_rows: usize) {
    let row = |phase: &PhaseSummary| {
        vec![
            phase.phase.clone(),
            phase.count.to_string(),
            ms(phase.total_ms),
            percent(phase.chunk_percent),
            ms(phase.self_ms),
            ms(phase.median_ms),
            ms(phase.p95_ms),
            phase.failed.to_string(),
        ]
    };
    let uncovered_row = |total: &PhaseSummary| {
        let share = percent(Some(100.0 * total.self_ms / total.total_ms));
        ["(no probe)", "", &ms(total.self_ms), &share, "", "", "", ""].map(String::from).into()
    };
    for clock in CLOCKS {
        let phases = phases.iter().filter(|phase| phase.clock == clock);
        let total = phases.clone().find(|phase| phase.phase == CHUNK_TOTAL && phase.total_ms > 0.0);
        let rows = phases.take(max_rows).map(row).chain(total.map(uncovered_row));
        let header = ["phase", "count", "total ms", "% of chunk", "self ms", "median ms", "p95 ms", "failed"];
        document.table(title(clock, scope), Table::new(header, rows));
    }
}

fn range_name(range: &PrefixRange) -> String {
    match (range.min_prefix_tokens, range.max_prefix_tokens) {
        (low, high) if low == high => low.to_string(),
        (low, high) => format!("{low}-{high}"),
    }
}

fn prefix_table(document: &mut Document, report: &Report, clock: Clock) {
    if report.by_prefix.len() < 2 {
        return;
    }
    let row = |phase: &PhaseSummary| {
        let cost_in = |range: &PrefixRange| {
            let cost = range.phases.iter().find(|cost| (&cost.phase, cost.clock) == (&phase.phase, clock));
            or_dash(cost.and_then(|cost| cost.ms_per_1k_tokens), ms)
        };
        let growth =
            report.growth.iter().find(|growth| (&growth.phase, growth.clock) == (&phase.phase, clock));
        let growth = or_dash(growth, |growth| format!("+{}", ms(growth.self_ms_per_100k_prefix)));
        [phase.phase.clone()]
            .into_iter()
            .chain(report.by_prefix.iter().map(cost_in))
            .chain([growth])
            .collect()
    };
    let phases = report.phases.iter().filter(|phase| phase.clock == clock);
    let header = ["phase".into()]
        .into_iter()
        .chain(report.by_prefix.iter().map(range_name))
        .chain(["self/100K".into()]);
    let scope = "by prefix tokens, in ms per 1K new tokens and rank, without the first chunk";
    document.table(title(clock, scope), Table::new(header, phases.take(MAX_ROWS).map(row)));
}

fn range_table(document: &mut Document, range: &PrefixRange, clock: Clock) {
    let rows = range.phases.iter().filter(|cost| cost.clock == clock).map(|cost| {
        vec![
            cost.phase.clone(),
            cost.count.to_string(),
            ms(cost.total_ms),
            percent(cost.chunk_percent),
            ms(cost.self_ms),
            ms(cost.ms_per_chunk),
            or_dash(cost.ms_per_1k_tokens, ms),
        ]
    });
    let header = ["phase", "count", "total ms", "% of chunk", "self ms", "ms per chunk", "ms per 1K tokens"];
    document.table(
        title(clock, &format!("at prefixes of {} tokens", range_name(range))),
        Table::new(header, rows),
    );
}

fn collective_tables(document: &mut Document, report: &Report) {
    for clock in CLOCKS {
        let rows = report.collectives.iter().filter(|call| call.clock == clock).take(MAX_ROWS).map(|call| {
            vec![
                call.phase.clone(),
                or_dash(call.group.clone(), String::from),
                call.calls.to_string(),
                ms(call.transfer_ms),
                ms(call.wait_ms),
            ]
        });
        document.table(
            title(clock, "in collectives, all ranks"),
            Table::new(["phase", "group", "calls", "transfer ms", "waiting ms"], rows),
        );
        let late = report.stragglers.iter().filter(|late| late.clock == clock).take(8);
        let rows =
            late.map(|late| vec![late.rank.to_string(), late.last_at.to_string(), ms(late.caused_wait_ms)]);
        document.table(
            title(clock, "spent waiting for each rank"),
            Table::new(["rank", "times last", "others waited ms"], rows),
        );
    }
}

fn slow_tables(document: &mut Document, report: &Report) {
    let rows = report.slow_chunks.iter().take(SLOW_CHUNK_ROWS).map(|slow| {
        let shape = [slow.step, slow.new_tokens, slow.prefix_tokens].map(|number| number.to_string());
        let reason = if slow.is_first {
            "warm-up".into()
        } else {
            cause_words::name(slow.cause).replace("slow_chunk", "unknown")
        };
        let phase = if slow.sampled { owner(&slow.phase) } else { "(not sampled)" };
        let cause = [reason, phase.into(), slow.rank.to_string(), format!("+{}", ms(slow.excess_ms))];
        shape.into_iter().chain([ms(slow.ms), ms(slow.expected_ms)]).chain(cause).collect()
    });
    let clock = report.slow_chunks.first().map_or(Clock::Host, |slow| slow.clock);
    let header = ["step", "new", "prefix", "ms", "expected ms", "cause", "in", "on rank", "by ms"];
    document.table(title(clock, "of the chunks that were slowest for their shape"), Table::new(header, rows));
    let rows = report.launch_bound.iter().take(MAX_ROWS);
    let rows = rows.map(|bound| {
        vec![bound.phase.clone(), bound.count.to_string(), percent(Some(bound.percent)), ms(bound.self_ms)]
    });
    document.table(
        "Spans in which the GPU waited for the host",
        Table::new(["phase", "count", "% of its spans", "GPU self ms"], rows),
    );
}

fn rate_tables(document: &mut Document, report: &Report) {
    let rows = report.throughput.iter().map(|rate| {
        let unit = if rate.field.ends_with("bytes") { "B" } else { "" };
        let [total, per_second] =
            [rate.total, rate.per_second].map(|value| (scaled(value) + unit).trim().to_owned());
        vec![rate.phase.clone(), rate.field.clone(), time_on(rate.clock).into(), total, per_second]
    });
    document.table("Throughput", Table::new(["phase", "field", "over", "total", "per second"], rows));
    let rows = report.plans.iter().map(|plans| {
        let counts =
            [plans.pieces, plans.workspace_exceeded, plans.workspace_group_split, plans.query_subchunked];
        let worst = or_dash(plans.worst_overflow, |(keys, workspace)| format!("{keys} rows in {workspace}"));
        counts.map(|count| count.to_string()).into_iter().chain([worst]).collect()
    });
    let header = ["pieces", "workspace exceeded", "group split", "query subchunked", "worst overflow"];
    document.table("The indexer's planner, all ranks", Table::new(header, rows));
}

pub(super) fn first_token_tables(document: &mut Document, report: &Report) {
    if let Some(path) = &report.request {
        if let Some(request) = &path.entry {
            request_tables(document, request);
        }
    } else if let Some(all) = &report.time_to_first_token {
        let parts = &all.summary.parts;
        let title =
            format!("Time to first token, added up over {}", counted(all.summary.explained, "request"));
        parts_table(document, &title, parts, Some(parts.recorded().map(|(_, ms)| ms).sum()));
        slowest_tables(document, &all.slowest);
    }
}

fn request_table(document: &mut Document, report: &Report) {
    let Some(path) = &report.request else { return };
    let rows = path.chunks.iter().map(|chunk| {
        let counts = [chunk.step, chunk.prefix_tokens, chunk.new_tokens, chunk.batch_tokens]
            .map(|count| count.to_string());
        counts
            .into_iter()
            .chain([or_dash(chunk.ms, ms), if chunk.shared { "shared" } else { "alone" }.into()])
            .collect()
    });
    let header = ["step", "its prefix", "its new tokens", "batch tokens", "batch ms", "batch"];
    document
        .table(title(path.clock, "of the request's chunks, on the slowest rank"), Table::new(header, rows));
}

fn untimed_probes(document: &mut Document, report: &Report) {
    let skipped = |reason: &str| {
        report.skipped.iter().filter(|skip| skip.reason == reason).map(|skip| &skip.phase).collect()
    };
    let is_unexplained = |phase: &&String| report.skipped.iter().all(|skip| skip.phase != **phase);
    let never_fired =
        if report.is_partly_read { "Probes with no row in what was read" } else { "Probes that never fired" };
    let lists: [(&str, Vec<_>); 4] = [
        ("Probes that do not fit this release of the engine", report.unfit_probes.iter().collect()),
        ("Compiled away by torch.compile", skipped("torch_compile")),
        ("Not timed inside a CUDA graph capture", skipped("graph_capture")),
        (never_fired, report.never_fired.iter().filter(is_unexplained).collect()),
    ];
    for (title, phases) in lists.into_iter().filter(|(_, phases)| !phases.is_empty()) {
        document.say(format!("{title}: {}", some_of(phases)));
    }
}
