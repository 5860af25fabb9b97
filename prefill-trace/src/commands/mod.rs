//! The subcommands. Each has a file or a folder of its name, with its options and its `run`.

mod ab;
mod capture;
mod check;
mod clean;
mod demo;
mod diff;
mod doctor;
mod env;
mod export;
mod fit;
mod kernels;
mod pause;
mod report;
mod requests;
mod run;
mod runs;
mod serve;
mod watch;

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use cli_support::{Answer, completions};

use crate::launch::lock_file::guard_lock_file;

/// Says which request, phase, layer and rank makes an LLM's first token slow.
#[derive(Parser)]
#[command(name = "prefill-trace", version)]
pub(crate) enum Command {
    /// Trace a small sparse-attention engine on two ranks, and report on it. Needs no GPU.
    Demo(demo::Options),
    /// Check that tracing works on this machine, and measure what it costs.
    Doctor(doctor::Options),
    /// Run a command with tracing on, and report on it. In serve mode, become the command.
    Run(run::Options),
    /// Run a command with tracing off and on: is its output the same, and what did tracing cost?
    Ab(ab::Options),
    /// Write an env file's variables and mounts for a shell or a container runtime.
    Env(env::Options),
    /// Show where a trace's time went.
    Report(report::Options),
    /// List the slowest requests, and say where each one's time to first token went.
    Requests(requests::Options),
    /// Exit with 1 if a trace is incomplete.
    Check(check::Options),
    /// Model how each phase grows with the prefix, and predict a longer prompt.
    Fit(fit::Options),
    /// Compare two runs on chunks of like shape.
    Diff(diff::Options),
    /// Write a trace as a timeline, a web page or a table.
    Export(export::Options),
    /// Show each rank of a live job, and which one is to blame for a stall.
    Watch(watch::Options),
    /// Have a live PyTorch engine profile its next chunks. That slows it while it lasts.
    Capture(capture::Options),
    /// List the costliest kernels of a capture or a torch.profiler file, by phase and by kind.
    Kernels(kernels::Options),
    /// Serve this machine's traces over HTTP, so that other machines can read and watch them.
    Serve(serve::Options),
    /// List the runs in a folder, newest first.
    Runs(runs::Options),
    /// Remove the traces and flight rings of processes that have ended.
    Clean(clean::Options),
    /// Stop recording new chunks in the engines that write to a folder.
    Pause {
        /// Their PREFILL_TRACE_DIR
        dir: PathBuf,
    },
    /// Record again after `pause`.
    Resume {
        /// Their PREFILL_TRACE_DIR
        dir: PathBuf,
    },
    /// Print a script that completes this command in a shell.
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    DemoEngine(demo_engine::Options),
    #[command(hide = true)]
    GuardLockFile { owner: i32 },
}

pub(crate) fn run(command: Command) -> Result<Answer> {
    match command {
        Command::Demo(options) => demo::run(options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Run(options) => run::run(options),
        Command::Ab(options) => ab::run(&options),
        Command::Env(options) => env::run(&options),
        Command::Report(options) => report::run(&options),
        Command::Requests(options) => requests::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Fit(options) => fit::run(&options),
        Command::Diff(options) => diff::run(&options),
        Command::Export(options) => export::run(&options).map(|()| Answer::default()),
        Command::Watch(options) => watch::run(&options).map(|()| Answer::default()),
        Command::Capture(options) => capture::run(&options),
        Command::Kernels(options) => kernels::run(&options),
        Command::Serve(options) => serve::run(options).map(|()| Answer::default()),
        Command::Runs(options) => runs::run(&options),
        Command::Clean(options) => clean::run(&options),
        Command::Pause { dir } => pause::set_paused(&dir, true).map(Answer::text),
        Command::Resume { dir } => pause::set_paused(&dir, false).map(Answer::text),
        Command::Completions { shell } => completions(shell, Command::command()),
        Command::GuardLockFile { owner } => guard_lock_file(owner).map(|()| Answer::default()),
        Command::DemoEngine(options) => demo_engine::run(&options).map(|()| Answer::default()),
    }
}
