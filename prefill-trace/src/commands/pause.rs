//! `prefill-trace pause` and `resume`. Engines look for a file in their trace folder.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use trace_runtime::__private::PAUSE_FILE;

use crate::arguments::hosts::ensure_local;

pub(super) fn set_paused(dir: &Path, is_paused: bool) -> Result<String> {
    ensure_local(dir, if is_paused { "pause" } else { "resume" })?;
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
