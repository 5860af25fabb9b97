//! A report's findings in plain words.

use serde::Serialize;
use trace_report::__private::{Costliest, Finding, Health};
use trace_report::{CauseKind, Growth, LaunchBound, Plans, Report, RequestPath, SlowChunk, Uncovered};

use super::cause_words;
use super::figures::{counted, ms, owner, time_on};
use super::request_words::{explanation, summary};

const PREFIX_OR_DRIFT: &str = "Every large phase got slower alike as the prefix grew. The prefix grew only with time, \
    so its cost cannot be told from a machine that slowed down. Run a second prompt to tell them apart.";

#[derive(Serialize)]
pub(crate) struct WordedFinding {
    kind: String,
    cause: Option<CauseKind>,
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
            Finding::Cause(found) => {
                let kind = cause_words::finding_kind(found.cause);
                return WordedFinding { kind, cause: Some(found.cause), text: cause_words::sentences(found) };
            }
            Finding::Health(state) => health(state),
            Finding::WarmUp(first) => ("slow_chunk", warm_up(first)),
            Finding::CostliestPhase(found) => ("costliest_phase", costliest(report, &found)),
            Finding::Growth(fastest) => ("growth", growth(fastest)),
            Finding::PrefixOrDrift => ("cannot_tell", PREFIX_OR_DRIFT.into()),
            Finding::LaunchBound(worst) => ("launch_bound", launch_bound(worst)),
            Finding::Planner(plans) => ("planner", planner(plans)),
            Finding::Uncovered(time) => ("uncovered", uncovered(report, time)),
        };
        WordedFinding { kind: kind.into(), cause: None, text }
    };
    trace_report::__private::findings(report).into_iter().map(word).collect()
}

fn health(health: Health) -> (&'static str, String) {
    const CHECKED: &str = "no rank, layer or chunk lost much time against others like it.";
    match health {
        Health::Healthy => ("healthy", format!("Nothing is wrong with the chunks: {CHECKED}")),
        Health::HealthySoFar => {
            ("healthy", format!("Nothing is wrong with the chunks that are here: {CHECKED}"))
        }
        Health::TooFewChunks => {
            ("cannot_tell", "Too few chunks are alike to tell whether any is slow.".into())
        }
        Health::UnexplainedWaiting { percent } => (
            "cannot_tell",
            format!(
                "Ranks wait for each other for {percent:.0}% of the time, and no one rank, phase or load explains it."
            ),
        ),
    }
}

fn costliest(report: &Report, &Costliest { phase, self_ms, sets_waiting_aside }: &Costliest<'_>) -> String {
    let time = time_on(phase.clock);
    let amount = match report.chunk_ms.get(&phase.clock) {
        Some(chunk_ms) => {
            format!("{} ms, {:.0}% of the chunks' {time}", ms(self_ms), 100.0 * self_ms / chunk_ms)
        }
        None => format!("{} ms of {time}", ms(self_ms)),
    };
    let aside = if sets_waiting_aside { ", apart from what may be waiting in collectives" } else { "" };
    format!("{} has the most self time{aside}: {amount}.", phase.phase)
}

fn uncovered(report: &Report, time: &Uncovered) -> String {
    let all_ms = time.chunk_ms + time.layer_ms + time.graph_replay_ms;
    let was_compiled = report.skipped.iter().any(|skip| skip.reason == "torch_compile");
    let advice = if time.graph_replay_ms > all_ms / 2.0 {
        "Most of it is inside CUDA graphs. To see it, start vLLM with --enforce-eager, or SGLang with \
         --disable-prefill-cuda-graph, or try PREFILL_TRACE_GRAPHS=1, which keeps the graphs."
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

fn growth(fastest: &Growth) -> String {
    format!(
        "{} grows fastest with the prefix: a chunk takes {} ms more for each 100K tokens.",
        owner(&fastest.phase),
        ms(fastest.self_ms_per_100k_prefix)
    )
}

fn launch_bound(worst: &LaunchBound) -> String {
    format!(
        "The host cannot launch {} fast enough: in {:.0}% of its spans the GPU had no backlog, and finished \
         when the host did.",
        worst.phase, worst.percent
    )
}

fn warm_up(first: &SlowChunk) -> String {
    format!(
        "Step {} took {} ms, where its shape takes {}. It is the first chunk, which loads kernels and fills caches; \
         --skip-warmup 1 leaves it out.",
        first.step,
        ms(first.ms),
        ms(first.expected_ms)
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
