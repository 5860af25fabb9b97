//! `watch`, `pause` and `resume`: looking at and steering a live job from outside.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cli_support::say;
use trace_report::{ReadError, Status};
use trace_runtime::__private::PAUSE_FILE;

use crate::input::amount;
use crate::{export, present};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The trace folder. Add the flight rings' folder if the engine sees that under another path
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Watch only the runs of this name, the run of this number, or `latest` [default: every server that has not been replaced]
    #[arg(long)]
    run: Option<String>,
    /// Call a rank stalled once its open work has not moved for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30.0, value_parser = amount('s'))]
    stall_after: f64,
    /// How long to wait between looks
    #[arg(long, value_name = "SECONDS", default_value_t = 1.0, value_parser = amount('s'))]
    interval: f64,
    /// Look once, and exit
    #[arg(long)]
    once: bool,
    /// Print JSON, on one line for each look
    #[arg(long)]
    json: bool,
    /// Keep this file up to date for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
    let redraws = !options.once && !options.json && io::stdout().is_terminal();
    let mut last_complaint = String::new();
    loop {
        let status = match Status::read(
            &options.paths,
            options.run.as_deref(),
            Duration::from_secs_f64(options.stall_after),
        ) {
            Ok(status) => Some(status),
            // The engine may be yet to start.
            Err(error) if !options.once && !matches!(error, ReadError::NewerFormat { .. }) => {
                if std::mem::replace(&mut last_complaint, error.to_string()) != last_complaint {
                    say(format_args!("waiting: {last_complaint}"));
                }
                None
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(file) = &options.prometheus {
            export::write_to(file, &[], |out| {
                out.write_all(present::prometheus(status.as_ref()).as_bytes())
            })?;
        }
        if let Some(status) = &status {
            last_complaint.clear();
            let text = if options.json {
                serde_json::to_string(status)?
            } else {
                present::status(status).to_string()
            };
            writeln!(io::stdout(), "{}{text}", if redraws { CLEAR_SCREEN } else { "" })?;
        }
        if options.once {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs_f64(options.interval.max(0.05)));
    }
}

pub(crate) fn set_paused(dir: &Path, is_paused: bool) -> Result<String> {
    ensure!(dir.is_dir(), "{} is not a folder; give the engine's PREFILL_TRACE_DIR", dir.display());
    let file = dir.join(PAUSE_FILE);
    if !is_paused && !file.exists() {
        return Ok("Recording was not paused.\n".into());
    }
    let changed = if is_paused { std::fs::write(&file, "") } else { std::fs::remove_file(&file) };
    changed.with_context(|| {
        format!("cannot change {}; run this as a user who may write there", file.display())
    })?;
    Ok(format!(
        "Engines that write to {} {} recording in a moment.\n",
        dir.display(),
        if is_paused { "stop" } else { "resume" }
    ))
}
