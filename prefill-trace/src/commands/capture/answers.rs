//! How far each rank has got, from the answers that it writes beside its profiles.

use std::path::Path;

use serde::Deserialize;
use trace_report::RankStatus;

use crate::present::{Outcome, RankCapture};

#[derive(Deserialize)]
struct RankAnswer {
    /// As its own rows have it. Replicas may each count from 0.
    rank: u32,
    host: String,
    pid: u64,
    steps: Vec<u64>,
    bytes: u64,
    overhead_ms: f64,
    /// `None` while it is waiting for more chunks.
    outcome: Option<Outcome>,
    error: Option<String>,
}

/// One for each rank that was `asked`, of which some are still `live`. One that may yet finish has timed out.
pub(super) fn results(folder: &Path, asked: &[RankStatus], live: &[RankStatus]) -> Vec<RankCapture> {
    let answers = read(folder);
    let result = |rank: &RankStatus| {
        let is_its_process = |other: &&RankStatus| (other.pid, &other.host) == (rank.pid, &rank.host);
        let is_alone = asked.iter().filter(is_its_process).count() == 1;
        let answer = answers.iter().find(|answer| {
            (Some(answer.pid), Some(&answer.host)) == (rank.pid, rank.host.as_ref())
                && (is_alone || answer.rank == rank.rank)
        });
        let unfinished = match live.iter().find(is_its_process) {
            None => Outcome::Ended,
            Some(_) if !rank.can_capture => Outcome::NoPytorch,
            Some(_) => Outcome::TimedOut,
        };
        RankCapture {
            rank: rank.rank,
            outcome: answer.and_then(|answer| answer.outcome).unwrap_or(unfinished),
            steps: answer.map(|answer| answer.steps.clone()).unwrap_or_default(),
            bytes: answer.map_or(0, |answer| answer.bytes),
            overhead_ms: answer.map_or(0.0, |answer| answer.overhead_ms),
            error: answer.and_then(|answer| answer.error.clone()),
        }
    };
    asked.iter().map(result).collect()
}

/// There is no folder until the first rank has begun.
fn read(folder: &Path) -> Vec<RankAnswer> {
    let files = folder.read_dir().into_iter().flatten().flatten();
    let is_answer = |name: &str| name.starts_with("rank") && name.ends_with(".answer");
    let files = files.filter(|file| is_answer(&file.file_name().to_string_lossy()));
    files.filter_map(|file| serde_json::from_slice(&std::fs::read(file.path()).ok()?).ok()).collect()
}
