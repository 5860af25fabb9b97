//! Every file that a recipe names, parsed, and the functions that each entry names in them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use wildmatch::WildMatch;

use super::parsed_file::ParsedFile;
use crate::files::sources::Sources;
use crate::recipe::Recipe;
use crate::recipe::entry::Entry;
use crate::syntax::outline::Function;

pub(crate) struct Candidates<'a> {
    pub(super) recipe: &'a Recipe,
    pub(super) sources: &'a Sources,
    /// In the order of the recipe's entries.
    pub(super) files_of_entry: Vec<BTreeSet<String>>,
    pub(crate) parsed: BTreeMap<String, ParsedFile>,
}

impl<'a> Candidates<'a> {
    pub(crate) fn read(recipe: &'a Recipe, sources: &'a Sources) -> Result<Self> {
        let files_of_entry = recipe.entries.iter().map(|entry| files_of(entry, sources));
        let files_of_entry = files_of_entry.collect::<Result<Vec<_>>>()?;
        let parse = |path: &String| {
            let file = ParsedFile::read(sources, path, recipe.language)?;
            ensure!(
                !file.outline.is_instrumented,
                "{path} is already instrumented; give --source the original"
            );
            Ok((path.clone(), file))
        };
        let paths: BTreeSet<_> = files_of_entry.iter().flatten().collect();
        // Collected in order first, so that the same input always gives the same error.
        let parsed: Vec<_> = paths.into_par_iter().map(parse).collect();
        let parsed = parsed.into_iter().collect::<Result<_>>()?;
        Ok(Self { recipe, sources, files_of_entry, parsed })
    }

    /// Every function in the entry's files, with its file's path.
    pub(super) fn functions(&self, entry_index: usize) -> impl Iterator<Item = (&str, &Function)> {
        self.files_of_entry[entry_index].iter().flat_map(|path| {
            self.parsed[path].outline.functions.iter().map(move |function| (path.as_str(), function))
        })
    }

    /// Those of them that the entry's `function` matches.
    pub(super) fn named_functions(&self, entry_index: usize) -> impl Iterator<Item = (&str, &Function)> {
        let entry = &self.recipe.entries[entry_index];
        let patterns: Vec<_> = entry.functions.iter().map(|name| WildMatch::new(name)).collect();
        let is_named = move |name: &String| patterns.iter().any(|pattern| pattern.matches(name));
        self.functions(entry_index).filter(move |(_, function)| function.names().any(&is_named))
    }
}

fn files_of(entry: &Entry, sources: &Sources) -> Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    for pattern in &entry.files {
        files.extend(sources.matching(pattern).with_context(|| entry.location.clone())?);
    }
    // A build script runs in the compiler, not in the engine.
    files.retain(|file| !is_build_script(sources, file));
    Ok(files)
}

fn is_build_script(sources: &Sources, path: &str) -> bool {
    let package = path.strip_suffix("build.rs").filter(|folder| folder.is_empty() || folder.ends_with('/'));
    package.is_some_and(|folder| sources.locate(&format!("{folder}Cargo.toml")).is_some())
}
