//! Puts probes into a file. `python` and `rust` write their text, and `edit` inserts it.

pub(crate) mod edit;
pub(crate) mod pending_hash;
mod python;
mod python_layout;
mod python_probe;
mod python_text;
mod rust;

use anyhow::{Result, ensure};

use crate::matching::parsed_file::ParsedFile;
use crate::matching::placement::Placement;
use crate::recipe::Recipe;
use crate::syntax::language::Language;
use edit::Edited;

pub(crate) fn insert_probes(recipe: &Recipe, file: &ParsedFile, placements: &[Placement]) -> Result<Edited> {
    let insertions = match recipe.language {
        Language::Python => python::insertions(&file.text, &file.outline, placements, recipe),
        Language::Rust => rust::insertions(&file.text, placements, &recipe.package),
    };
    let is_utf8 = file.text.as_bytes() == file.content.bytes;
    ensure!(
        is_utf8 || insertions.iter().all(|insertion| insertion.text.is_ascii()),
        "it is not UTF-8, so the recipe's expressions for it must be ASCII"
    );
    Ok(edit::apply(&file.content.bytes, insertions))
}
