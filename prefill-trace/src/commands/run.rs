//! `prefill-trace run`. Everything that it says goes to stderr, since stdout is the command's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use cli_support::{Answer, say};
use trace_report::__private::written_by_descendants;

use crate::envfile::variables::DIR;
use crate::launch::child::exit_code;
use crate::launch::{self, Finished, Launch, Streams};
use crate::{present, trace_folder};

/// A larger trace would keep the command's caller waiting for more than about a second.
const MAX_REPORTED_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder for the trace [default: PREFILL_TRACE_DIR, or a new one under prefill-traces, or in
    /// serve mode prefill-traces itself]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    launch: launch::Options,
}

/// The answer has no text, and the command's exit status.
pub(super) fn run(options: Options) -> Result<Answer> {
    let mut launch = Launch::new(&options.launch)?;
    let is_off = launch.config.is_on == Some(false);
    if is_off {
        say("note: the env file has PREFILL_TRACE=0, so nothing is traced");
    }
    let given_dir = options.out.or(launch.config.get(DIR).map(PathBuf::from));
    if launch.config.is_serving {
        if is_off {
            return Err(launch.exec_untraced());
        }
        // Restarts share one folder, since only there can they stay under the cap together.
        let dir = given_dir.unwrap_or(trace_folder::DEFAULT.into());
        return Err(serve(launch, &options.launch, &dir));
    }
    let status = if is_off {
        exit_code(launch.run(None, Streams::Inherited)?.output.status)
    } else {
        launch.instrument(&options.launch)?;
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
        let new_dir = format!("{}/{seconds}-{}", trace_folder::DEFAULT, std::process::id());
        measure(&launch, &given_dir.unwrap_or(new_dir.into()))?
    };
    Ok(Answer { text: String::new(), status })
}

/// Becomes the engine, so that its supervisor deals with it directly. Nothing of ours may keep it from
/// starting. This returns only if the command itself cannot be started.
fn serve(mut launch: Launch, options: &launch::Options, dir: &Path) -> anyhow::Error {
    let prepare = AssertUnwindSafe(|| {
        launch.instrument(options)?;
        trace_folder::create(dir)?;
        launch.prepare_traced(&std::path::absolute(dir)?)
    });
    let prepared =
        catch_unwind(prepare).unwrap_or_else(|_| Err(anyhow!("prefill-trace failed; report this as a bug")));
    match prepared {
        Ok(traced) => traced.exec(),
        Err(error) => {
            say(format_args!("prefill-trace: starting the engine untraced: {error:#}"));
            launch.exec_untraced()
        }
    }
}

fn measure(launch: &Launch, dir: &Path) -> Result<u8> {
    let created: Vec<_> = dir.ancestors().take_while(|folder| !folder.exists()).collect();
    trace_folder::create(dir)?;
    let earlier = trace_folder::files(dir);
    let finished = launch.run(Some(&std::path::absolute(dir)?), Streams::Inherited);
    let mut files = trace_folder::files(dir);
    files.retain(|file| !earlier.contains(file));
    // Only a folder that is still empty can be removed.
    for folder in created {
        let _ = std::fs::remove_dir(folder);
    }
    let finished = finished?;
    match summary(launch, &finished, files, dir) {
        Ok(summary) => say(summary),
        Err(error) => say(format_args!("prefill-trace: {error:#}")),
    }
    Ok(exit_code(finished.output.status))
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
