//! `prefill-trace clean`: removes the traces and flight rings of processes that have ended.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use cli_support::{Answer, say};
use trace_report::Leftovers;

use crate::arguments::hosts::ensure_local;
use crate::arguments::time;
use crate::present;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Trace folders, folders of flight rings, or single files
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only what ended before this: an age such as 7d, a local time such as '2026-12-25 03:12', or RFC 3339
    #[arg(long, value_name = "T", value_parser = time::parse)]
    older_than: Option<SystemTime>,
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(options: &Options) -> Result<Answer> {
    options.paths.iter().try_for_each(|path| ensure_local(path, "clean"))?;
    let leftovers = Leftovers::find(&options.paths, options.older_than)?;
    let mut removed = Vec::new();
    let mut bytes = 0;
    let mut has_failed = false;
    for file in &leftovers.files {
        let size = file.metadata().map_or(0, |file| file.len());
        let outcome = if options.dry_run { Ok(()) } else { Leftovers::remove(file) };
        match outcome {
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
