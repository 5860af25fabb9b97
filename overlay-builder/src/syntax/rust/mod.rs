//! Rust: parsing a file, outlining it, and checking a recipe's expressions.

pub(super) mod expression;
pub(super) mod outline;
pub(crate) mod parse;

/// Everything inserted goes through this path, which sets it apart from an engine's own tracing.
pub(crate) const PROBES: &str = "trace_runtime::__private::overlay";
