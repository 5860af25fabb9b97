//! Each cause in plain words: what is wrong, what it cost, and what to try.

use trace_report::{Cause, CauseKind, Clock};
use trace_runtime::__private::schema::phase::is_collective;

use super::figures::{counted, ms, owner, rank_list};

/// Its `kind` among the findings. Scripts know the first two by these older names.
pub(super) fn finding_kind(kind: CauseKind) -> String {
    match kind {
        CauseKind::SlowRank => "straggler".into(),
        CauseKind::Failure => "failures".into(),
        _ => name(kind),
    }
}

/// As in `causes[].cause`.
pub(super) fn name(kind: CauseKind) -> String {
    serde_json::json!(kind).as_str().unwrap_or_default().into()
}

pub(super) fn sentences(cause: &Cause) -> String {
    let parts = [Some(what_is_wrong(cause)), cost(cause), Some(advice(cause).into())];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

fn what_is_wrong(cause: &Cause) -> String {
    let ranks = cause.ranks.as_deref().unwrap_or_default();
    let on_ranks = if ranks.is_empty() { String::new() } else { format!(" on {}", rank_list("rank", ranks)) };
    let in_layer = cause.layer.as_ref().map(|layer| format!(" of layer {layer}")).unwrap_or_default();
    let place =
        cause.phase.as_ref().map(|phase| format!(" in {}{in_layer}", owner(phase))).unwrap_or_default();
    let times = cause.factor.map_or("far longer".into(), |factor| format!("{factor:.2} times as long"));
    let probably = if cause.inferred { "probably " } else { "" };
    let [is, takes] = if ranks.len() == 1 { ["is", "it takes"] } else { ["are", "they take"] };
    match cause.cause {
        CauseKind::Failure => {
            let step = cause.step.map(|step| format!(", at step {step}")).unwrap_or_default();
            format!("The first error was raised{on_ranks}{place}{step}.")
        }
        CauseKind::SlowRank => {
            format!(
                "{} {is} late: {takes} {times}{place} as ranks that do the same work.",
                rank_list("Rank", ranks)
            )
        }
        CauseKind::SlowLayer => {
            let layer = cause.layer.as_ref().map(ToString::to_string).unwrap_or_default();
            let phase = owner(cause.phase.as_deref().unwrap_or_default());
            format!("Layer {layer} is slow: it takes {times} in {phase} as layers of its kind.")
        }
        CauseKind::UnevenPhase => {
            format!(
                "Ranks wait because their work{place} is uneven: one takes {times} as most, and which one changes."
            )
        }
        CauseKind::UnevenLoad => format!("Replicas wait for one that has more tokens, mostly{on_ranks}."),
        CauseKind::Gc => format!("Garbage collections stop the engine{on_ranks}."),
        CauseKind::Compile if cause.inferred => {
            format!(
                "Kernels are probably compiled while it serves: the first chunk of each new size stalls{place}{on_ranks}."
            )
        }
        CauseKind::Compile => format!("Code is compiled while it serves{on_ranks}."),
        CauseKind::Allocator => format!("The GPU's memory allocator stalls{on_ranks}."),
        CauseKind::CpuContention => {
            format!("The engine's thread{on_ranks} has work, and is kept off the CPU or without the GIL.")
        }
        CauseKind::GpuThrottle => format!("The card's clock is held down{on_ranks}."),
        CauseKind::HostStall => format!("The GPU runs dry{on_ranks} while the host is held up{place}."),
        CauseKind::BetweenChunks => {
            format!("Time is lost between chunks{on_ranks}: a request is ready, and no chunk runs.")
        }
        CauseKind::Recompute => format!("Tokens are computed again, {probably}after preemptions."),
        CauseKind::Drift => {
            format!("Like chunks get slower with time{place}: at the end they take {times} as at first.")
        }
        _ => format!(
            "Some chunks are far slower than others of their shape{place}{on_ranks}, and nothing recorded says why."
        ),
    }
}

fn cost(cause: &Cause) -> Option<String> {
    let chunks = counted(cause.count, "chunk");
    let Some(lost_ms) = cause.ms else {
        let is_constant = cause.cause != CauseKind::Failure;
        return is_constant
            .then(|| format!("That is so in {chunks}, which leaves too few to measure its cost by."));
    };
    let share = cause.percent.map(|percent| match percent {
        ..0.95 => format!(", {percent:.1}% of the time"),
        _ => format!(", {percent:.0}% of the time"),
    });
    let is_stall = !matches!(
        cause.cause,
        CauseKind::SlowRank | CauseKind::SlowLayer | CauseKind::UnevenPhase | CauseKind::Drift
    );
    let worst = cause.step.filter(|_| is_stall).map(|step| match cause.count {
        1 => format!(" (step {step})"),
        _ => format!(" (most at step {step})"),
    });
    Some(format!(
        "That cost {} ms in {chunks}{}{}.",
        ms(lost_ms),
        worst.unwrap_or_default(),
        share.unwrap_or_default()
    ))
}

fn advice(cause: &Cause) -> &'static str {
    let is_on_gpu = cause.clock == Some(Clock::Cuda);
    let is_in_collective = cause.phase.as_deref().is_some_and(is_collective);
    match cause.cause {
        CauseKind::Failure if is_in_collective => {
            "A collective often fails for a peer's fault, so read every rank's log."
        }
        CauseKind::Failure => "Read that rank's log; later errors may only follow from it.",
        CauseKind::SlowRank if is_on_gpu => {
            "Swap the card with another: if the delay moves with it, check its health, and otherwise the rank's share of the work."
        }
        CauseKind::SlowRank => "Check what else runs on those cores, and the rank's share of the work.",
        CauseKind::SlowLayer => {
            "Check that layer's kernel, its quantization, and whether its weights are offloaded."
        }
        CauseKind::UnevenPhase => {
            "If these are experts, turn on expert load balancing, or add redundant experts."
        }
        CauseKind::UnevenLoad => "Route requests by their tokens, or lower the token budget of a chunk.",
        CauseKind::Gc => "Call gc.freeze() once it has started, or raise the collector's thresholds.",
        CauseKind::Compile => {
            "Warm up every size before serving, and keep the compile cache across restarts."
        }
        CauseKind::Allocator => {
            "Leave more GPU memory free, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        }
        CauseKind::CpuContention => {
            "Give it a core of its own, check the container's CPU limit, and move busy threads to another process."
        }
        CauseKind::GpuThrottle => "Check its cooling and its power limit, with nvidia-smi -q -d PERFORMANCE.",
        CauseKind::HostStall => "Look there for I/O, a lock or a wait for the GPU, with py-spy or perf.",
        CauseKind::BetweenChunks => {
            "Look at what the engine does between steps: scheduling, KV transfers, and processing output."
        }
        CauseKind::Recompute => "Give the KV cache more memory, or run fewer requests at once.",
        CauseKind::Drift => {
            "Check temperatures, and look for something that grows, such as a cache or fragmented memory."
        }
        _ if is_in_collective => "No rank was late for it, so check the links between the cards and hosts.",
        _ => "Look at those steps in the timeline that `prefill-trace export` writes.",
    }
}
