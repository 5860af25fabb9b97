//! The layout of `diff`.

use trace_report::__private::{Conclusion, Reason, conclusion, is_sliver, reasons};
use trace_report::{Diff, PhaseChange, Served, Unlike, Verdict, Workload, WorkloadVerdict};
use trace_runtime::__private::schema::phase::CHUNK_TOTAL;

use super::cause_words;
use super::document::{Document, Table};
use super::figures::*;

pub(crate) fn diff(diff: &Diff) -> Document {
    let mut document = opening(diff);
    tables(&mut document, diff);
    document
}

pub(super) fn opening(diff: &Diff) -> Document {
    let mut document = Document::default();
    document.problems(&diff.problems);
    let workload = &diff.workload;
    match Vec::from_iter(reasons(workload).into_iter().map(|found| reason(workload, found))) {
        none if none.is_empty() => document.say(workload_verdict(workload)),
        reasons => document.list(&workload_verdict(workload), reasons),
    }
    document.list("Newly wrong:", diff.causes.iter().map(cause_words::sentences).collect());
    let mut compared = format!(
        "Compared {} of like shape, from {} chunks in the base and {} in the new run",
        counted(diff.matched_chunks, "pair"),
        diff.base_chunks,
        diff.new_chunks
    );
    if diff.run_pairs > 1 {
        compared += &format!(", over {} pairs of runs", diff.run_pairs);
    }
    compared += &format!(
        ". They hold {:.0}% of one run's time, and no less of the other's.",
        workload.paired_percent.floor()
    );
    if diff.left_out_chunks > 0 {
        compared += &format!(" Left out {} as damaged or failed.", diff.left_out_chunks);
    }
    if diff.captured_chunks > 0 {
        compared += &format!(" Left out {} that a kernel capture slowed.", diff.captured_chunks);
    }
    document.list(&compared, findings(diff));
    let changes = diff.setup_changes.iter();
    let changes = changes.map(|change| format!("{}: from {} to {}", change.setting, change.base, change.new));
    document.list("The setup changed:", changes.collect());
    document
}

fn workload_verdict(workload: &Workload) -> String {
    let Workload { base, new, .. } = workload;
    let in_flight = format!(
        "like prompts were in flight for {} ms, from {}.",
        or_dash(new.in_flight_ms, ms),
        or_dash(base.in_flight_ms, ms)
    );
    let delta = workload.delta_percent.unwrap_or(0.0).abs();
    match (workload.verdict, workload.reason) {
        (WorkloadVerdict::Slower, _) => format!("The workload is {delta:.1}% slower: {in_flight}"),
        (WorkloadVerdict::Faster, _) => format!("The workload is {delta:.1}% faster: {in_flight}"),
        (_, None) => format!("The workload takes the same time, as far as can be told: {in_flight}"),
        (_, Some(unlike)) => {
            let why = match unlike {
                Unlike::OtherPrompts => "the runs served unlike prompts",
                Unlike::OtherClock => "the runs were timed on different clocks",
                Unlike::MissingChunks => "some chunks are missing or failed",
                Unlike::Captured => "a kernel capture held one up; leave it out with --since or --until",
                Unlike::NoTimes => "the rows do not say when their chunks ended",
                _ => "there are too few chunks",
            };
            format!("The workloads cannot be compared as wholes: {why}.")
        }
    }
}

fn reason(workload: &Workload, reason: Reason) -> String {
    let Workload { base, new, .. } = workload;
    match reason {
        Reason::CacheHits([before, after]) => format!(
            "Cache hits went from {:.0}% to {:.0}%, so {} computed {:.1} times the tokens.",
            100.0 * before,
            100.0 * after,
            counted(new.requests, "request"),
            new.computed_tokens as f64 / base.computed_tokens as f64
        ),
        Reason::ChunkSize([before, after]) => format!(
            "They ran in {}, from {}. The average chunk has {after:.0} tokens, from {before:.0}.",
            counted(new.chunks, "chunk"),
            base.chunks
        ),
        Reason::Idle([before, after]) => format!(
            "The average rank ran no chunk in {:.0}% of that time, from {:.0}%.",
            100.0 * after,
            100.0 * before
        ),
    }
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Slower => "slower",
        Verdict::Faster => "faster",
        Verdict::Same => "same",
    }
}

fn interval(change: &PhaseChange) -> String {
    or_dash(change.low_percent.zip(change.high_percent), |(low, high)| {
        format!("{} to {}", signed(low), signed(high))
    })
}

fn size_and_verdict(change: &PhaseChange) -> String {
    format!("{:.1}% {}", change.delta_percent.unwrap_or(0.0).abs(), word(change.verdict))
}

fn findings(diff: &Diff) -> Vec<String> {
    let Some(Conclusion { total, culprits, unmatched_collective, needs_repeats }) = conclusion(diff) else {
        return vec![
            "That is too few to judge. Run the same prompts, with the same chunk size and clock, in both."
                .into(),
        ];
    };
    let mut sentences = Vec::new();
    if let Some(total) = total {
        sentences.push(match total.verdict {
            Verdict::Same if is_sliver(diff) => {
                "That is too little of them to say that chunks take the same time.".into()
            }
            Verdict::Same => format!(
                "Chunks take the same time, as far as can be told: the change is within {}%.",
                interval(total)
            ),
            _ => format!("Chunks are {}.", size_and_verdict(total)),
        });
    }
    sentences.extend(culprits.iter().map(|change| culprit(change)));
    if let Some(change) = unmatched_collective {
        sentences.push(format!(
            "{} takes longer, but its calls could not be matched across ranks, so that may be waiting.",
            change.phase
        ));
    }
    if culprits.is_empty() && unmatched_collective.is_none() && !is_sliver(diff) {
        sentences.push("No probe's own change can be told from noise.".into());
    }
    if needs_repeats {
        sentences.push(
            "That is one pair of runs. Unless the machine's speed is steady, give five pairs or more.".into(),
        );
    }
    sentences
}

fn culprit(change: &PhaseChange) -> String {
    if change.phase == CHUNK_TOTAL {
        let direction = if change.self_delta_ms > 0.0 { "more" } else { "less" };
        return format!(
            "Work with no probe takes {} ms {direction} a chunk, on the average rank.",
            ms(change.self_delta_ms.abs())
        );
    }
    let aside = if change.new_wait_ms.is_some() { ", without its waiting" } else { "" };
    format!(
        "{} is {}{aside}: {} ms a chunk, from {}.",
        change.phase,
        size_and_verdict(change),
        ms(change.new_ms),
        ms(change.base_ms)
    )
}

fn workload_table(document: &mut Document, workload: &Workload) {
    let row = |(name, run): (&str, &Served)| {
        let counts = [run.requests as u64, run.chunks as u64, run.computed_tokens, run.cached_tokens];
        let times = [Some(run.busy_ms), run.in_flight_ms, run.elapsed_ms].map(|time| or_dash(time, ms));
        [name.into()].into_iter().chain(counts.map(|count| count.to_string())).chain(times).collect()
    };
    let rows = [("base", &workload.base), ("new", &workload.new)].into_iter().map(row);
    let header = ["run", "requests", "chunks", "computed", "cached", "busy ms", "in flight ms", "elapsed ms"];
    document.table("What each run served", Table::new(header, rows));
}

fn phase_rows(diff: &Diff, change: &PhaseChange) -> Vec<Vec<String>> {
    let is_judged = change.low_percent.is_some() && !(change.verdict == Verdict::Same && is_sliver(diff));
    let mut rows = vec![vec![
        change.phase.clone(),
        ms(change.base_ms),
        ms(change.new_ms),
        or_dash(change.delta_percent, signed),
        interval(change),
        if is_judged { word(change.verdict) } else { "too few" }.into(),
        or_dash(change.share_of_change_percent, |share| format!("{:.0}", share.round() + 0.0)),
    ]];
    if let Some((base_ms, new_ms)) = change.base_wait_ms.zip(change.new_wait_ms) {
        rows.push(["(waiting in it)", &ms(base_ms), &ms(new_ms), "", "", "", ""].map(String::from).into());
    }
    rows
}

pub(super) fn tables(document: &mut Document, diff: &Diff) {
    workload_table(document, &diff.workload);
    for clock in CLOCKS {
        let rows = diff
            .phases
            .iter()
            .filter(|change| change.clock == clock)
            .flat_map(|change| phase_rows(diff, change));
        let header = ["phase", "base ms", "new ms", "change %", "interval %", "verdict", "% of change"];
        document.table(title(clock, "per chunk and rank"), Table::new(header, rows));
    }
    for (run, phases) in [("base", &diff.only_in_base), ("new run", &diff.only_in_new)] {
        if !phases.is_empty() {
            document.say(format!(
                "Not compared, since only the {run} has them on their clock: {}",
                some_of(phases)
            ));
        }
    }
}
