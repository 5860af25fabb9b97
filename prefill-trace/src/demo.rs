//! Runs the demo engine traced, and reports on it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use cli_support::say;
use trace_report::{Filter, Trace};

use crate::{launch, present};

pub(crate) fn run(out: Option<PathBuf>, tokens: Option<u32>, slow_rank: Option<u32>) -> Result<String> {
    let run = format!("demo-{}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis());
    let dir = out.unwrap_or_else(|| ["prefill-traces", &run].iter().collect());
    launch::make_trace_folder(&dir)?;

    let mut engine = Command::new(std::env::current_exe()?);
    engine.arg("demo-engine").args(tokens.map(|tokens| format!("--tokens={tokens}"))).stdout(Stdio::null());
    engine.args(slow_rank.map(|rank| format!("--slow-rank={rank}")));
    // Settings that were meant for a real engine would spoil the demo.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PREFILL_TRACE"))
    {
        engine.env_remove(name);
    }
    engine.env("PREFILL_TRACE", "1").env("PREFILL_TRACE_DIR", &dir).env("PREFILL_TRACE_RUN", &run);
    say(format_args!("Prefilling two prompts on two ranks. The trace goes to {}\n", dir.display()));
    ensure!(engine.status()?.success(), "the demo engine failed; its error is above");
    Ok(present::report(&Trace::read(&[dir], Some(&run), Filter::default())?.report(), None).to_string())
}
