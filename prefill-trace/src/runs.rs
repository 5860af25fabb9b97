//! `runs` and `clean`: what a folder holds after many restarts, and removing it.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use cli_support::{Answer, say};
use serde_json::json;
use trace_report::{Leftovers, Run};

use crate::{moment, present};

#[derive(clap::Args)]
pub(crate) struct RunsOptions {
    /// Trace files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn runs(options: &RunsOptions) -> Result<Answer> {
    let runs = Run::list(&options.paths)?;
    Answer::new(&json!({ "runs": runs }), options.json, || present::runs(&runs).to_string())
}

#[derive(clap::Args)]
pub(crate) struct CleanOptions {
    /// Trace folders, folders of flight rings, or single files
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only what ended before this: an age such as 7d, a local time such as '2026-12-25 03:12', or RFC 3339
    #[arg(long, value_name = "T", value_parser = moment::parse)]
    older_than: Option<SystemTime>,
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn clean(options: &CleanOptions) -> Result<Answer> {
    let leftovers = Leftovers::find(&options.paths, options.older_than)?;
    let mut removed = Vec::new();
    let mut bytes = 0;
    let mut has_failed = false;
    for file in &leftovers.files {
        let size = file.metadata().map_or(0, |file| file.len());
        match if options.dry_run { Ok(()) } else { Leftovers::remove(file) } {
            Ok(()) => {
                removed.push(file.to_string_lossy().into_owned());
                bytes += size;
            }
            // A live server has just deleted it.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                say(format_args!("error: cannot remove {}: {error}; run this as its owner", file.display()));
                has_failed = true;
            }
        }
    }
    let undecided: Vec<_> =
        leftovers.undecided.iter().map(|file| file.to_string_lossy().into_owned()).collect();
    let cleaned = present::Cleaned {
        dry_run: options.dry_run,
        removed,
        bytes,
        live_processes: leftovers.live_processes,
        undecided,
    };
    let answer = Answer::new(&cleaned, options.json, || present::cleaned(&cleaned).to_string())?;
    Ok(Answer { status: if has_failed { 2 } else { 0 }, ..answer })
}
