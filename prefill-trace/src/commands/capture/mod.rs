//! `prefill-trace capture`: has a live PyTorch engine profile its next chunks.
//!
//! It leaves a `request` in the trace folder, and waits for the `answers` of the job's ranks. The other end is the
//! Python package's `_capture.py`.

mod answers;
mod request;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cli_support::{Answer, say};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use trace_report::{RankState, RankStatus, Status};
use trace_runtime::__private::{PAUSE_FILE, parse_size};

use crate::arguments::hosts::ensure_local;
use crate::arguments::numbers::amount;
use crate::present::{self, Captured, Outcome};
use request::Request;

const MAX_SECONDS: f64 = 3600.0;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Looking at the ranks costs far more than looking for their answers.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The engine's PREFILL_TRACE_DIR
    #[arg(value_name = "PATH")]
    dir: PathBuf,
    /// How many chunks each rank profiles
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    chunks: u32,
    /// Profile no chunk that begins later than this
    #[arg(long, value_name = "SECONDS", default_value_t = 30.0, value_parser = amount('s'))]
    timeout: f64,
    /// The most that each rank may keep
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = size)]
    max_bytes: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size(text).ok_or("use a size of 16K or more, such as 256M or 1G")
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    let dir = &options.dir;
    ensure!(options.timeout <= MAX_SECONDS, "--timeout can be at most {MAX_SECONDS} seconds");
    ensure_local(dir, "capture")?;
    ensure!(dir.is_dir(), "{} is not a folder; give the engine's PREFILL_TRACE_DIR", dir.display());
    let ranks = live_ranks(dir)?;
    refuse_if_pointless(dir, &ranks)?;

    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    let request = Request::leave(dir, options)?;
    say(format_args!(
        "Profiling the next {} chunk(s) on {} rank(s), for up to {} s. This slows the engine while it lasts.",
        options.chunks,
        ranks.len(),
        options.timeout
    ));
    let folder = request.folder.clone();
    let unfinished = wait(options, &folder, &ranks, &is_interrupted);
    drop(request);

    let mut results = answers::results(&folder, &ranks, &live_ranks(dir).unwrap_or_default());
    for result in results.iter_mut().filter(|result| result.outcome == Outcome::TimedOut) {
        result.outcome = unfinished;
    }
    let has_failed = results.iter().any(|result| result.steps.is_empty());
    let has_files = results.iter().any(|result| !result.steps.is_empty());
    let captured = Captured { folder: has_files.then_some(folder), chunks: options.chunks, ranks: results };
    Ok(Answer::new(&captured, options.json, || present::captured(&captured).to_string())?
        .failing_if(has_failed))
}

/// Those of every server that writes to the folder. A rank on another host may not be known to be alive.
fn live_ranks(dir: &Path) -> Result<Vec<RankStatus>> {
    let mut status = Status::read(&[dir.into()], None, Duration::MAX)?;
    let others = std::mem::take(&mut status.other_servers);
    let ranks = [status].into_iter().chain(others).flat_map(|server| server.ranks);
    let has_ended =
        |rank: &RankStatus| matches!(rank.state, RankState::Dead | RankState::Closed | RankState::Stopped);
    Ok(ranks.filter(|rank| !has_ended(rank)).collect())
}

fn refuse_if_pointless(dir: &Path, ranks: &[RankStatus]) -> Result<()> {
    let shown = dir.display();
    ensure!(
        !ranks.is_empty(),
        "the job that wrote to {shown} has ended; a capture needs an engine that is running"
    );
    ensure!(
        ranks.iter().any(|rank| rank.can_capture),
        "the engine that writes to {shown} cannot capture kernels. That takes PyTorch, and this release of the \
         prefill_trace package; profile a Rust engine with Nsight Systems or perf"
    );
    ensure!(
        !dir.join(PAUSE_FILE).exists(),
        "recording is paused, so no chunk would be captured; first run `prefill-trace resume {shown}`"
    );
    Ok(())
}

/// Returns the outcome of any rank that has not finished by then.
fn wait(options: &Options, folder: &Path, ranks: &[RankStatus], is_interrupted: &AtomicBool) -> Outcome {
    let deadline = Instant::now() + Duration::from_secs_f64(options.timeout);
    let mut live = None;
    let mut next_look = Instant::now() + STATUS_INTERVAL;
    while Instant::now() < deadline {
        if is_interrupted.load(Relaxed) {
            return Outcome::Interrupted;
        }
        if options.dir.join(PAUSE_FILE).exists() {
            return Outcome::Paused;
        }
        if Instant::now() >= next_look {
            live = Some(live_ranks(&options.dir).unwrap_or_default());
            next_look = Instant::now() + STATUS_INTERVAL;
        }
        let results = answers::results(folder, ranks, live.as_deref().unwrap_or(ranks));
        if results.iter().all(|result| result.outcome != Outcome::TimedOut) {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Outcome::TimedOut
}
