//! Python's side of the pipeline.

mod compiled;
mod insert;
mod outline;
mod parse;
mod runtime;
mod strip;

pub(crate) use insert::insertions;
pub(crate) use outline::outline;
pub(crate) use parse::{expression, iteration, text};
pub(crate) use runtime::{BOOT_FOLDER, RUNTIME_FOLDER, runtime, usage};
pub(crate) use strip::differs_only_by_probes;

/// The one name that an instrumented file gains. With one underscore it is neither mangled in a
/// class nor exported by `import *`.
const PROBES: &str = "_prefill_trace";
