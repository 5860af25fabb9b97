//! Python: decoding and parsing a file, outlining it, and checking a recipe's expressions.

mod compiled;
pub(crate) mod dotted_name;
pub(super) mod encoding;
pub(super) mod expression;
pub(super) mod outline;
pub(crate) mod parse;

/// The one name that an instrumented file gains. With one underscore it is neither mangled in a
/// class nor exported by `import *`.
pub(crate) const PROBES: &str = "_prefill_trace";
