//! Rust's side of the pipeline.

mod cargo;
mod inherit;
mod insert;
mod outline;
mod parse;
mod runtime;
mod strip;

pub(crate) use cargo::{Packages, package_files, whole_packages};
pub(crate) use insert::insertions;
pub(crate) use outline::outline;
pub(crate) use parse::{expression, iteration};
pub(crate) use runtime::{CONFIG, RUNTIME_FOLDER, runtime, usage};
pub(crate) use strip::differs_only_by_probes;

/// Everything inserted goes through this path, which sets it apart from an engine's own tracing.
const PROBES: &str = "trace_runtime::__private::overlay";
