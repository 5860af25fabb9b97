//! Recipes: what to instrument in an engine. `load` reads one and follows its `extends`, `table` is an
//! entry as it is written, and `entry` is the same after it was checked.

mod built_in;
pub(crate) mod cache;
pub(crate) mod entry;
pub(crate) mod kind;
mod load;
pub(crate) mod suggest;
mod table;

use anyhow::Result;

use crate::files::content::sha256;
use crate::syntax::depth::on_large_stacks;
use crate::syntax::language::Language;
use cache::Cache;
use entry::Entry;

/// What to instrument in an engine.
pub struct Recipe {
    /// Its name.
    pub name: String,
    /// One line on what it covers.
    pub description: String,
    /// The crate or Python package that it is for.
    pub package: String,
    /// That package's language.
    pub language: Language,
    /// Sorted by kind, which is the order in which they nest.
    pub(crate) entries: Vec<Entry>,
    pub(crate) caches: Vec<Cache>,
    /// A sentence on the releases that its built-in part is for, if it has one.
    pub(crate) covers: Option<String>,
}

impl Recipe {
    /// Reads a built-in recipe by its name, or a file.
    pub fn load(reference: &str) -> Result<Self> {
        on_large_stacks(|| load::load(reference))
    }

    /// Every built-in recipe.
    pub fn built_in() -> Result<Vec<Self>> {
        built_in::names().map(Self::load).collect()
    }

    /// A built-in recipe as it is written.
    pub fn built_in_text(name: &str) -> Result<&'static str> {
        built_in::text(name)
    }

    /// Covers what the recipe says, and not its comments, its layout or where it is kept.
    pub(crate) fn hash(&self) -> Result<String> {
        let mut text = serde_json::to_vec(&(&self.name, &self.package, &self.entries))?;
        for cache in &self.caches {
            serde_json::to_writer(&mut text, cache)?;
        }
        Ok(sha256(&text))
    }
}
