//! A small but real chunked prefill with a sparse-attention indexer, on two rank processes. Its
//! weights are random; its arithmetic, planning and communication are not.

mod attention;
mod indexer;
mod keys;
mod link;
mod matrix;
mod model;
mod planner;
mod scheduler;

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

const RANKS: usize = 2;

/// What to run.
#[derive(clap::Args)]
pub struct Options {
    /// How the indexer's keys are cached
    #[arg(long, value_enum, default_value = "fp8")]
    keys: keys::Format,
    /// Tokens in the longest of the three prompts
    #[arg(long, default_value_t = 6144, value_parser = clap::value_parser!(u32).range(64..=1 << 20))]
    tokens: u32,
    /// Make this rank do its MLP four times over, as a throttled device would be slow
    #[arg(long, value_name = "RANK", value_parser = clap::value_parser!(u32).range(..RANKS as i64))]
    slow_rank: Option<u32>,
    /// Run as this rank, with the other rank's socket as stdin
    #[arg(long, hide = true)]
    rank: Option<u32>,
}

/// Runs both ranks, and prints a digest of every output byte. The ranks are started as this same
/// program, with the same arguments and `--rank`.
pub fn run(options: &Options) -> Result<()> {
    let digest = match options.rank {
        Some(rank) => run_rank(options, rank).with_context(|| format!("rank {rank} failed"))?,
        None => launch_ranks()?,
    };
    Ok(writeln!(std::io::stdout(), "{digest}")?)
}

fn launch_ranks() -> Result<String> {
    let mut ranks = Vec::new();
    let sockets: [UnixStream; RANKS] = UnixStream::pair()?.into();
    for (rank, socket) in sockets.into_iter().enumerate() {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).args(["--rank", &rank.to_string()]);
        ranks.push(command.stdin(OwnedFd::from(socket)).stdout(Stdio::piped()).spawn()?);
    }
    let outputs = ranks.into_iter().map(|rank| rank.wait_with_output()).collect::<Result<Vec<_>, _>>()?;
    ensure!(outputs.iter().all(|output| output.status.success()), "a rank failed; its error is above");
    ensure!(outputs[0].stdout == outputs[1].stdout, "the ranks computed different outputs");
    Ok(String::from_utf8_lossy(&outputs[0].stdout).trim().into())
}

fn run_rank(options: &Options, rank: u32) -> Result<String> {
    let tokens = options.tokens as usize;
    let mut scheduler = scheduler::Scheduler::new(tokens, rank == 0);
    trace_runtime::describe_engine("demo-engine")
        .version(env!("CARGO_PKG_VERSION"))
        .parallel("tp", RANKS)
        .token_budget(scheduler.token_budget);
    trace_runtime::set_rank(rank);
    trace_runtime::set_world_size(RANKS as u32);
    let link = link::Link::from_stdin(rank)?;
    let mlp_repeats = if options.slow_rank == Some(rank) { 4 } else { 1 };
    let mut model =
        model::Model::new(rank, options.keys, mlp_repeats, planner::Limits::for_prompt(tokens), link);
    let mut digest = Sha256::new();
    while let Some(batch) = scheduler.next_batch() {
        digest.update(model.execute(&batch)?.to_bytes());
        scheduler.deliver(&batch);
    }
    Ok(trace_runtime::__private::hex(&digest.finalize()))
}
