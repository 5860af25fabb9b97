//! The folder that an engine writes its trace to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) const DEFAULT: &str = "prefill-traces";

/// Creates the folder, and finds out before the engine starts whether it can be written to.
pub(crate) fn create(dir: &Path) -> Result<()> {
    let writable = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir).map(drop));
    writable.with_context(|| format!("cannot write to {}; choose another folder with --out", dir.display()))
}

/// The trace files in a folder, which need not exist.
pub(crate) fn files(dir: &Path) -> Vec<PathBuf> {
    let Ok(entries) = dir.read_dir() else { return Vec::new() };
    let files = entries.flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")).collect()
}
