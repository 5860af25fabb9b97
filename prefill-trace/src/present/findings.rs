//! A report's findings in plain words. Every figure here stands in one of its tables too.

use serde::Serialize;
use trace_report::__private::{Excess, Finding};
use trace_report::{
    Growth, LaunchBound, Layer, PhaseSummary, Plans, Report, RequestPath, SlowChunk, Straggler, Uncovered,
};

use super::figures::{counted, ms, owner, time_on};
use super::request_words::{explanation, summary};

#[derive(Serialize)]
pub(crate) struct WordedFinding {
    kind: &'static str,
    pub(super) text: String,
}

pub(crate) fn findings(report: &Report) -> Vec<WordedFinding> {
    let word = |finding| {
        let (kind, text) = match finding {
            Finding::FirstTokens(all) => ("first_tokens", summary(all)),
            Finding::SlowestRequest(followed) if report.request.is_some() => {
                ("first_token", explanation("Request", followed))
            }
            Finding::SlowestRequest(slowest) => {
                ("slowest_request", explanation("The slowest request,", slowest))
            }
            Finding::LongestWait(waiter) => ("longest_wait", explanation("Request", waiter)),
            Finding::Request(path) => ("request", request(path)),
            Finding::Failures { phase, all_failed } => ("failures", failures(phase, all_failed)),
            Finding::CostliestPhase(phase) => (
                "costliest_phase",
                format!("{} has the most self time: {}.", phase.phase, self_time(report, phase)),
            ),
            Finding::Growth(fastest) => ("growth", growth(fastest)),
            Finding::Straggler { straggler, cause } => ("straggler", late_rank(straggler, cause)),
            Finding::SlowLayer(excess) => ("slow_layer", slow_layer(&excess)),
            Finding::LaunchBound(worst) => ("launch_bound", launch_bound(worst)),
            Finding::SlowChunk(slow) => ("slow_chunk", slow_chunk(slow)),
            Finding::Planner(plans) => ("planner", planner(plans)),
            Finding::Uncovered(time) => ("uncovered", uncovered(report, time)),
        };
        WordedFinding { kind, text }
    };
    trace_report::__private::findings(report).into_iter().map(word).collect()
}

fn self_time(report: &Report, phase: &PhaseSummary) -> String {
    let amount = ms(phase.self_ms);
    let time = time_on(phase.clock);
    match report.chunk_ms.get(&phase.clock) {
        Some(chunk_ms) => {
            format!("{amount} ms, {:.0}% of the chunks' {time}", 100.0 * phase.self_ms / chunk_ms)
        }
        None => format!("{amount} ms of {time}"),
    }
}

fn uncovered(report: &Report, time: &Uncovered) -> String {
    let all_ms = time.chunk_ms + time.layer_ms + time.graph_replay_ms;
    let was_compiled = report.skipped.iter().any(|skip| skip.reason == "torch_compile");
    let advice = if time.graph_replay_ms > all_ms / 2.0 {
        "Most of it is inside CUDA graphs. To see it, start vLLM with --enforce-eager, or SGLang with \
         --disable-prefill-cuda-graph."
    } else if !report.unfit_probes.is_empty() {
        "Some probes of the recipe do not fit this release of the engine. Use one that `overlay-builder recipes` \
         lists, or extend the recipe."
    } else if was_compiled {
        "torch.compile removed some probes. To see it, run the model uncompiled."
    } else if time.layer_ms > all_ms / 2.0 {
        "Most of it is inside the layers. To see it, add probes for what a layer calls, or run it uncompiled."
    } else {
        "To see it, add probes for what the step calls; `overlay-builder scan` lists the places. In PyTorch, \
         `--recipe torch` times every block that is not compiled."
    };
    format!(
        "No probe covers {} ms, {:.0}% of the chunks' {}. {advice}",
        ms(all_ms),
        time.percent,
        time_on(time.clock)
    )
}

fn request(path: &RequestPath) -> String {
    let all = path.chunks.len();
    let shared = path.chunks.iter().filter(|chunk| chunk.shared).count();
    let mut text = format!(
        "The request ran in {}: {} alone, for {} ms",
        counted(all, "chunk"),
        all - shared,
        ms(path.alone_ms)
    );
    if shared > 0 {
        text += &format!(
            ", and {shared} shared with other requests, for {} ms. Every figure is of whole batches",
            ms(path.shared_ms)
        );
    }
    text + "."
}

fn failures(phase: &PhaseSummary, all_failed: usize) -> String {
    let share = if phase.failed < all_failed { format!(", {} of them", phase.failed) } else { String::new() };
    format!("{} failed{share} in {}.", counted(all_failed, "span"), phase.phase)
}

fn growth(fastest: &Growth) -> String {
    format!(
        "{} grows fastest with the prefix: a chunk takes {} ms more for each 100K tokens.",
        owner(&fastest.phase),
        ms(fastest.self_ms_per_100k_prefix)
    )
}

fn late_rank(straggler: &Straggler, cause: Option<Excess<'_, u32>>) -> String {
    let mut text = format!(
        "Rank {} is late: the others waited {} ms for it in collectives.",
        straggler.rank,
        ms(straggler.caused_wait_ms)
    );
    if let Some(Excess { phase, usual_ms, .. }) = cause {
        text += &format!(
            " It spends {} ms in {}, where the others spend {}.",
            ms(phase.self_ms),
            owner(&phase.phase),
            ms(usual_ms)
        );
    }
    text
}

fn slow_layer(excess: &Excess<'_, &Layer>) -> String {
    format!(
        "Layer {} is slow: it spends {} ms in {}, where other layers spend {}.",
        excess.owner,
        ms(excess.phase.self_ms),
        excess.phase.phase,
        ms(excess.usual_ms)
    )
}

fn launch_bound(worst: &LaunchBound) -> String {
    format!(
        "The host cannot launch {} fast enough: in {:.0}% of its spans the GPU had no backlog, and finished \
         when the host did.",
        worst.phase, worst.percent
    )
}

fn slow_chunk(slow: &SlowChunk) -> String {
    format!(
        "Step {} took {} ms, where its shape takes {}: {} on rank {} took {} ms more than usual.{}",
        slow.step,
        ms(slow.ms),
        ms(slow.expected_ms),
        owner(&slow.phase),
        slow.rank,
        ms(slow.excess_ms),
        if slow.is_first { " It is the first chunk; --skip-warmup 1 leaves it out." } else { "" }
    )
}

fn planner(plans: Plans) -> String {
    let events = [
        (plans.workspace_exceeded, "overflowed the key workspace"),
        (plans.workspace_group_split, "were split off to fit the workspace"),
        (plans.query_subchunked, "were cut to fit the logits budget"),
    ];
    let parts: Vec<_> = events
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    format!("Of the indexer's {} planned pieces, {}.", plans.pieces, parts.join(", "))
}
