//! The recorder that an on tree carries: the `prefill_trace` package for Python, and for Rust the
//! recorder's source. `cargo` makes an engine's crates depend on that source.

pub(crate) mod cargo;
pub(crate) mod python;
pub(crate) mod rust;

use crate::syntax::language::Language;

/// The runtime's folder in a tree, with a `/` at its end.
pub(crate) fn folder(language: Language) -> &'static str {
    match language {
        Language::Python => python::RUNTIME_FOLDER,
        Language::Rust => rust::RUNTIME_FOLDER,
    }
}

/// What puts a tree to use: a folder for `PYTHONPATH`, or a file for `cargo --config`.
pub(crate) fn entry_point(language: Language) -> &'static str {
    match language {
        Language::Python => python::BOOT_FOLDER,
        Language::Rust => rust::CONFIG,
    }
}
