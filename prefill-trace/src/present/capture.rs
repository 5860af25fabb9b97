//! The layout of `capture`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::document::{Document, Table};
use super::figures::*;

/// What `capture` did.
#[derive(Serialize)]
pub(crate) struct Captured {
    /// `None` if no chunk was captured.
    pub(crate) folder: Option<PathBuf>,
    /// How many were asked for.
    pub(crate) chunks: u32,
    pub(crate) ranks: Vec<RankCapture>,
}

#[derive(Serialize)]
pub(crate) struct RankCapture {
    pub(crate) rank: u32,
    pub(crate) outcome: Outcome,
    pub(crate) steps: Vec<u64>,
    pub(crate) bytes: u64,
    /// How long the engine's thread took to start the profiler, stop it and save its files.
    pub(crate) overhead_ms: f64,
    pub(crate) error: Option<String>,
}

/// Why a rank's capture ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Done,
    TimedOut,
    TooLarge,
    OtherProfiler,
    NoPytorch,
    Failed,
    Ended,
    Paused,
    Interrupted,
}

pub(crate) fn captured(captured: &Captured) -> Document {
    let mut document = Document::default();
    let with_files = captured.ranks.iter().filter(|rank| !rank.steps.is_empty());
    let row = |rank: &RankCapture| {
        let size = format!("{}B", scaled(rank.bytes as f64));
        vec![rank.rank.to_string(), some_of(&rank.steps), size, ms(rank.overhead_ms)]
    };
    let header = ["rank", "steps", "size", "ms to start and save"];
    document.table("Captured:", Table::new(header, with_files.map(row)));

    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for rank in &captured.ranks {
        if let Some(reason) = reason(rank) {
            by_reason.entry(reason).or_default().push(rank.rank);
        }
    }
    let reasons = by_reason.iter().map(|(reason, ranks)| format!("{}: {reason}", rank_list("rank", ranks)));
    let Some(folder) = &captured.folder else {
        document.list("Nothing was captured:", reasons.collect());
        return document;
    };
    document.list(
        &format!("Fewer than {} were captured:", counted(captured.chunks as usize, "chunk")),
        reasons.collect(),
    );
    let folder = folder.to_string_lossy();
    document.command(
        "The profiler slowed these chunks, and saving them held up the next. `fit`, `diff` and causes leave them \
         out. To see their kernels:",
        format!("prefill-trace kernels {}", shlex::try_quote(&folder).unwrap_or(folder.clone())),
    );
    document
}

fn reason(rank: &RankCapture) -> Option<String> {
    let reason = match rank.outcome {
        Outcome::Done => return None,
        Outcome::TimedOut if rank.steps.is_empty() => {
            "it finished no prefill chunk in time, so it is idle, only decodes, or is stuck; send it requests \
             meanwhile, or raise --timeout. If it is busy, look for a warning in its log"
        }
        Outcome::TimedOut => {
            "it ran no more prefill chunks in time; send it more requests, or raise --timeout"
        }
        Outcome::TooLarge => "the next file would have passed --max-bytes; raise that",
        Outcome::OtherProfiler => "it gave way to another profiler; try again when that has stopped",
        Outcome::NoPytorch => "it does not use PyTorch, whose profiler makes the capture",
        Outcome::Failed => {
            return Some(format!(
                "the capture failed, and the engine went on: {}",
                rank.error.as_deref().unwrap_or("?")
            ));
        }
        Outcome::Ended => "its process ended",
        Outcome::Paused => "recording was paused",
        Outcome::Interrupted => "the capture was interrupted",
    };
    Some(reason.into())
}
