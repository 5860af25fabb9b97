//! `prefill-trace run`. Everything that it says goes to stderr, since stdout is the command's.

use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use overlay_builder::__private::say;

use crate::launch::{self, Launch};
use crate::{envfile, present};

/// Returns the command's exit status.
pub(crate) fn run(options: &launch::Options, out: Option<PathBuf>) -> Result<u8> {
    let mut launch = Launch::new(options)?;
    if launch.config.is_on == Some(false) {
        say("note: the env file has PREFILL_TRACE=0, so nothing is traced");
        return Ok(launch::exit_code(launch.run(None, |_| {})?.status));
    }
    launch.instrument(options)?;

    let told = out.or(launch.config.get(envfile::DIR).map(PathBuf::from));
    let own = format!(
        "prefill-traces/{}-{}",
        SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs(),
        std::process::id()
    );
    let dir = told.unwrap_or(own.into());
    let missing: Vec<_> = dir.ancestors().take_while(|folder| !folder.exists()).collect();
    launch::make_trace_folder(&dir)?;

    let earlier = launch::trace_files(&dir);
    let finished = launch.run(Some(&std::path::absolute(&dir)?), |_| {});
    let mut files = launch::trace_files(&dir);
    files.retain(|file| !earlier.contains(file));
    // Only a folder that is still empty can be removed.
    missing.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    let status = finished?.status;
    match launch.read_trace(&files) {
        Ok(trace) => {
            let folder = shlex::try_quote(&dir.to_string_lossy())?.into_owned();
            say(format_args!(
                "\n{}\nMore: prefill-trace report {folder}",
                present::short_report(&trace.report())
            ));
        }
        Err(error) => say(format_args!("prefill-trace: {error:#}")),
    }
    Ok(launch::exit_code(status))
}
