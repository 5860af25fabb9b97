//! The command that users type. It launches and presents; the answers come from `trace-report`.

mod ab;
mod demo;
mod doctor;
mod envfile;
mod export;
mod input;
mod launch;
mod moment;
mod present;
mod questions;
mod run;
mod runs;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use cli_support::{Answer, completions, finish};

/// Says which phase, layer and rank makes an LLM prefill slow.
#[derive(Parser)]
#[command(name = "prefill-trace", version)]
enum Command {
    /// Trace a small sparse-attention engine on two ranks, and report on it. Needs no GPU.
    Demo {
        /// The folder for the trace [default: a new one under prefill-traces]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Tokens in the longer of the two prompts
        #[arg(long)]
        tokens: Option<u32>,
        /// Make rank 0 or 1 do its MLP four times over, to see it named
        #[arg(long, value_name = "RANK")]
        slow_rank: Option<u32>,
    },
    /// Check that tracing works on this machine, and measure what it costs.
    Doctor(doctor::Options),
    /// Run a command with tracing on, and report on it. In serve mode, become the command.
    Run {
        /// The folder for the trace [default: PREFILL_TRACE_DIR, or a new one under prefill-traces, or in
        /// serve mode prefill-traces itself]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        launch: launch::Options,
    },
    /// Run a command with tracing off and on: is its output the same, and what did tracing cost?
    Ab(ab::Options),
    /// Write an env file's variables and mounts for a shell or a container runtime.
    Env {
        /// The env file
        file: PathBuf,
        /// What will read the result
        #[arg(long, value_enum)]
        format: envfile::Dialect,
        /// The compose service, or the Kubernetes container
        #[arg(long, default_value = "engine")]
        name: String,
    },
    /// Show where a trace's time went.
    Report(questions::ReportOptions),
    /// Exit with 1 if a trace is incomplete.
    Check(questions::CheckOptions),
    /// Model how each phase grows with the prefix, and predict a longer prompt.
    Fit(questions::FitOptions),
    /// Compare two runs on chunks of like shape.
    Diff(questions::DiffOptions),
    /// Write a trace as a timeline, a web page or a table.
    Export(export::Options),
    /// Show each rank of a live job, and which one is to blame for a stall.
    Watch(watch::Options),
    /// List the runs in a folder, newest first.
    Runs(runs::RunsOptions),
    /// Remove the traces and flight rings of processes that have ended.
    Clean(runs::CleanOptions),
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

fn answer(command: Command) -> Result<Answer> {
    match command {
        Command::Demo { out, tokens, slow_rank } => Ok(Answer::text(demo::run(out, tokens, slow_rank)?)),
        Command::Doctor(options) => {
            let found = doctor::examine(&options);
            Ok(Answer::new(&found, options.json, || found.to_string())?.failing_if(!found.passed))
        }
        Command::Run { out, launch } => Ok(Answer { text: String::new(), status: run::run(&launch, out)? }),
        Command::Ab(options) => {
            let comparison = ab::compare(&options)?;
            let answer = Answer::new(&comparison, options.json, || comparison.to_string())?;
            Ok(answer.failing_if(comparison.outputs_identical == Some(false)))
        }
        Command::Env { file, format, name } => Ok(Answer::text(envfile::write(&file, format, &name)?)),
        Command::Report(options) => questions::report(&options),
        Command::Check(options) => questions::check(&options),
        Command::Fit(options) => questions::fit(&options),
        Command::Diff(options) => questions::diff(&options),
        Command::Export(options) => export::run(&options).map(|()| Answer::default()),
        Command::Watch(options) => watch::run(&options).map(|()| Answer::default()),
        Command::Runs(options) => runs::runs(&options),
        Command::Clean(options) => runs::clean(&options),
        Command::Pause { dir } => watch::set_paused(&dir, true).map(Answer::text),
        Command::Resume { dir } => watch::set_paused(&dir, false).map(Answer::text),
        Command::Completions { shell } => completions(shell, Command::command()),
        Command::GuardLockFile { owner } => launch::guard_lock_file(owner).map(|()| Answer::default()),
        Command::DemoEngine(options) => demo_engine::run(&options).map(|()| Answer::default()),
    }
}

fn main() -> ExitCode {
    finish(answer(Command::parse()))
}
