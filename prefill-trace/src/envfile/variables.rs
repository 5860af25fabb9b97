//! The names of the variables that launching handles itself, and paths as their values.

use std::path::Path;

use anyhow::{Context, Result};

pub(crate) const SWITCH: &str = "PREFILL_TRACE";
pub(crate) const DIR: &str = "PREFILL_TRACE_DIR";
pub(super) const FLIGHT_DIR: &str = "PREFILL_TRACE_FLIGHT_DIR";
pub(super) const KEY: &str = "PREFILL_TRACE_KEY";

pub(crate) fn is_ours(name: &str) -> bool {
    name == SWITCH || name.starts_with("PREFILL_TRACE_")
}

pub(super) fn path_text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).with_context(|| format!("{path:?} is not UTF-8; rename it"))
}

/// Compose and Kubernetes both expand `$`, and read `$$` as one.
pub(super) fn without_expansion(text: &str) -> String {
    text.replace('$', "$$")
}
