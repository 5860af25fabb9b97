//! `prefill-trace demo`: runs the demo engine traced, and reports on it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use cli_support::{Answer, say};
use trace_report::{Filter, Trace};

use crate::{present, trace_folder};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder for the trace [default: a new one under prefill-traces]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Tokens in the longest of the three prompts
    #[arg(long)]
    tokens: Option<u32>,
    /// Make rank 0 or 1 do its MLP four times over, to see it named
    #[arg(long, value_name = "RANK")]
    slow_rank: Option<u32>,
}

pub(super) fn run(options: Options) -> Result<Answer> {
    let run = format!("demo-{}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis());
    let dir = options.out.unwrap_or_else(|| PathBuf::from(trace_folder::DEFAULT).join(&run));
    trace_folder::create(&dir)?;

    let mut engine = Command::new(std::env::current_exe()?);
    engine.arg("demo-engine").stdout(Stdio::null());
    if let Some(tokens) = options.tokens {
        engine.arg(format!("--tokens={tokens}"));
    }
    if let Some(rank) = options.slow_rank {
        engine.arg(format!("--slow-rank={rank}"));
    }
    // Settings that were meant for a real engine would spoil the demo.
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("PREFILL_TRACE") {
            engine.env_remove(name);
        }
    }
    engine.env("PREFILL_TRACE", "1").env("PREFILL_TRACE_DIR", &dir).env("PREFILL_TRACE_RUN", &run);
    say(format_args!("Prefilling three prompts on two ranks. The trace goes to {}\n", dir.display()));
    ensure!(engine.status()?.success(), "the demo engine failed; its error is above");

    let report = Trace::read(&[dir], Some(&run), Filter::default())?.report();
    Ok(Answer::text(present::report(&report, None).to_string()))
}
