//! Takes probes out of a syntax tree. This knows only what they look like, and shares nothing with
//! the code that inserts them, so that one mistake cannot be made twice.

mod python;
mod rust;

use anyhow::Result;

use crate::syntax::language::Language;

/// Whether taking the probes out of `on`'s syntax tree leaves that of `base`.
pub(crate) fn differs_only_by_probes(language: Language, on: &[u8], base: &[u8]) -> Result<bool> {
    let on = language.text(on)?;
    let base = language.text(base)?;
    match language {
        Language::Python => python::differs_only_by_probes(&on, &base),
        Language::Rust => rust::differs_only_by_probes(&on, &base),
    }
}
