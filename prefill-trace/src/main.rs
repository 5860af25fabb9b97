//! The command that users type. It launches and presents; the answers come from `trace-report`.

mod ab;
mod demo;
mod doctor;
mod envfile;
mod launch;
mod render;
mod run;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use trace_report::Trace;

/// Says which phase, layer and rank makes an LLM prefill slow.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Trace a small sparse-attention engine on two ranks, and report on it. Needs no GPU.
    Demo {
        /// The folder for the trace [default: a new one under prefill-traces]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Tokens in the longer of the two prompts
        #[arg(long)]
        tokens: Option<u32>,
    },
    /// Check that tracing works on this machine, and measure what it costs.
    Doctor(doctor::Options),
    /// Run a command with tracing on, and report on it.
    Run {
        /// The folder for the trace [default: PREFILL_TRACE_DIR, or a new one under prefill-traces]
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
    Report(Input),
    /// Exit with 1 if a trace is incomplete.
    Check(Input),
    #[command(flatten)]
    Internal(Internal),
}

#[derive(Subcommand)]
enum Internal {
    #[command(hide = true)]
    DemoEngine(demo_engine::Options),
}

#[derive(Args)]
struct Input {
    /// Trace files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Which run to read, by name or number, if the files hold several
    #[arg(long)]
    run: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Input {
    fn read(&self) -> Result<Trace> {
        Ok(Trace::read(&self.paths, self.run.as_deref())?)
    }
}

/// What a command prints, and its exit status.
struct Answer {
    text: String,
    status: u8,
}

impl Answer {
    fn text(text: String) -> Self {
        Self { text, status: 0 }
    }

    fn new(
        data: &impl serde::Serialize,
        as_json: bool,
        render: impl FnOnce() -> String,
        passed: bool,
    ) -> Result<Self> {
        let text = if as_json { serde_json::to_string_pretty(data)? + "\n" } else { render() };
        Ok(Self { text, status: u8::from(!passed) })
    }
}

fn answer(command: Command) -> Result<Answer> {
    match command {
        Command::Demo { out, tokens } => Ok(Answer::text(demo::run(out, tokens)?)),
        Command::Doctor(options) => {
            let found = doctor::examine(&options);
            Answer::new(&found, options.json, || found.to_string(), found.passed)
        }
        Command::Run { out, launch } => Ok(Answer { text: String::new(), status: run::run(&launch, out)? }),
        Command::Ab(options) => {
            let comparison = ab::compare(&options)?;
            Answer::new(
                &comparison,
                options.json,
                || comparison.to_string(),
                comparison.outputs_identical != Some(false),
            )
        }
        Command::Env { file, format, name } => Ok(Answer::text(envfile::write(&file, format, &name)?)),
        Command::Report(input) => {
            let report = input.read()?.report();
            Answer::new(&report, input.json, || render::report(&report), true)
        }
        Command::Check(input) => {
            let problems = input.read()?.problems();
            let data = serde_json::json!({ "complete": problems.is_empty(), "problems": problems });
            Answer::new(&data, input.json, || render::verdict(&problems), problems.is_empty())
        }
        Command::Internal(Internal::DemoEngine(options)) => {
            demo_engine::run(&options).map(|()| Answer::text(String::new()))
        }
    }
}

fn main() -> ExitCode {
    let print = |answer: Answer| match io::stdout().write_all(answer.text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(answer.status),
    };
    match answer(Command::parse()).and_then(print) {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
