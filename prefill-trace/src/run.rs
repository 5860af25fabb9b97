//! `prefill-trace run`. Everything that it says goes to stderr, since stdout is the command's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use cli_support::say;
use trace_report::__private::written_by_descendants;

use crate::launch::{self, Finished, Launch};
use crate::{envfile, present};

const DEFAULT_FOLDER: &str = "prefill-traces";
/// A larger trace would keep the command's caller waiting for more than about a second.
const MAX_REPORTED_BYTES: u64 = 256 << 20;

/// Returns the command's exit status.
pub(crate) fn run(options: &launch::Options, out: Option<PathBuf>) -> Result<u8> {
    let mut launch = Launch::new(options)?;
    let is_off = launch.config.is_on == Some(false);
    if is_off {
        say("note: the env file has PREFILL_TRACE=0, so nothing is traced");
    }
    let told = out.or(launch.config.get(envfile::DIR).map(PathBuf::from));
    match (launch.config.is_serving, is_off) {
        (true, true) => Err(launch.become_untraced()),
        // Restarts share one folder, since only there can they stay under the cap together.
        (true, false) => Err(serve(launch, options, &told.unwrap_or(DEFAULT_FOLDER.into()))),
        (false, true) => Ok(launch::exit_code(launch.run(None, |_| {})?.output.status)),
        (false, false) => {
            launch.instrument(options)?;
            let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
            measure(
                &launch,
                &told.unwrap_or(format!("{DEFAULT_FOLDER}/{seconds}-{}", std::process::id()).into()),
            )
        }
    }
}

/// Becomes the engine, so that its supervisor deals with it directly. Nothing of ours may keep it from
/// starting. This returns only if the command itself cannot be started.
fn serve(mut launch: Launch, options: &launch::Options, dir: &Path) -> anyhow::Error {
    let prepare = AssertUnwindSafe(|| {
        launch.instrument(options)?;
        launch::make_trace_folder(dir)?;
        launch.prepare_traced(&std::path::absolute(dir)?)
    });
    match catch_unwind(prepare).unwrap_or_else(|_| Err(anyhow!("prefill-trace failed; report this as a bug")))
    {
        Ok(traced) => traced.become_command(),
        Err(error) => {
            say(format_args!("prefill-trace: starting the engine untraced: {error:#}"));
            launch.become_untraced()
        }
    }
}

fn measure(launch: &Launch, dir: &Path) -> Result<u8> {
    let missing: Vec<_> = dir.ancestors().take_while(|folder| !folder.exists()).collect();
    launch::make_trace_folder(dir)?;
    let earlier = launch::trace_files(dir);
    let finished = launch.run(Some(&std::path::absolute(dir)?), |_| {});
    let mut files = launch::trace_files(dir);
    files.retain(|file| !earlier.contains(file));
    // Only a folder that is still empty can be removed.
    missing.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    let finished = finished?;
    match summary(launch, &finished, files, dir) {
        Ok(summary) => say(summary),
        Err(error) => say(format_args!("prefill-trace: {error:#}")),
    }
    Ok(launch::exit_code(finished.output.status))
}

fn summary(launch: &Launch, finished: &Finished, new_files: Vec<PathBuf>, dir: &Path) -> Result<String> {
    let folder = shlex::try_quote(&dir.to_string_lossy())?.into_owned();
    // Each rank of a job may have its own `run`. A command that starts a container has no descendants here.
    let own = written_by_descendants(&new_files, std::process::id());
    let files = if own.is_empty() { new_files } else { own };
    let bytes: u64 = files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    if bytes > MAX_REPORTED_BYTES {
        return Ok(format!(
            "\nThe trace has {} MiB. Read it with: prefill-trace report {folder}",
            bytes >> 20
        ));
    }
    let trace = launch.read_trace(&files, finished)?;
    let mut report = trace.report();
    let mut scope = String::new();
    if let Some(missing) = trace.missing_ranks() {
        report.problems.retain(|problem| *problem != missing);
        scope = format!(
            "These are only the ranks that this command recorded, and the job has more.\n\
             Once all have ended, see whether any is missing: prefill-trace check {folder}\n"
        );
    }
    Ok(format!("\n{}\n{scope}More: prefill-trace report {folder}", present::short_report(&report)))
}
