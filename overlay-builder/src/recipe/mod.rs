//! Recipes: finding them, reading them, and following `extends`.

mod cache;
mod entry;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use toml::Spanned;

use crate::language::Language;
use crate::manifest::sha256;
use crate::outline::LineNumbers;
pub(crate) use cache::Cache;
use cli_support::read_text;
pub(crate) use entry::{Anchor, Entry, Kind};
use entry::{OneOrMany, Table};

const MOST_DEPTH: usize = 32;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/recipes");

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
    /// Watches, chunks, probes, then notes: the order in which they nest.
    pub(crate) entries: Vec<Entry>,
    pub(crate) caches: Vec<Cache>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    name: String,
    #[serde(default)]
    description: String,
    package: Option<String>,
    #[serde(default)]
    extends: OneOrMany,
    #[serde(default)]
    chunk: Vec<Spanned<Table>>,
    #[serde(default)]
    probe: Vec<Spanned<Table>>,
    #[serde(default)]
    note: Vec<Spanned<Table>>,
    #[serde(default)]
    watch: Vec<Spanned<Table>>,
    #[serde(default)]
    cache: Vec<Spanned<Cache>>,
}

#[derive(PartialEq)]
enum Origin {
    BuiltIn(String),
    File(PathBuf),
}

impl Origin {
    fn of(reference: &str, relative_to: &Path) -> Result<Self> {
        let path = relative_to.join(reference);
        let is_file =
            reference.contains(['/', '.']) || (Recipe::built_in_text(reference).is_err() && path.is_file());
        if !is_file {
            return Ok(Self::BuiltIn(reference.into()));
        }
        let path =
            path.canonicalize().with_context(|| format!("cannot read the recipe {}", path.display()))?;
        Ok(Self::File(path))
    }
}

#[derive(Default)]
struct Loader {
    reading: Vec<Origin>,
    read: Vec<Origin>,
    package: Option<String>,
    entries: Vec<Entry>,
    caches: Vec<Cache>,
}

impl Loader {
    /// Returns the recipe's name and description.
    fn add(&mut self, origin: Origin) -> Result<(String, String)> {
        let (label, text, folder) = match &origin {
            Origin::BuiltIn(name) => {
                (format!("{name}.toml"), Recipe::built_in_text(name)?.into(), PathBuf::new())
            }
            Origin::File(path) => (path.display().to_string(), read_text(path)?, path.with_file_name("")),
        };
        ensure!(!self.reading.contains(&origin), "{label} extends itself; remove one `extends` of the cycle");
        ensure!(
            self.reading.len() < MOST_DEPTH,
            "{label}: `extends` is nested past the limit of {MOST_DEPTH}"
        );
        let lines = LineNumbers::new(&text);
        let place = |offset| format!("{label} line {}", lines.at(offset));
        let document: Document = toml::from_str(&text).map_err(|error| {
            anyhow!("{}: {}", place(error.span().unwrap_or(0..0).start), explain(error.message()))
        })?;
        self.reading.push(origin);
        for parent in &document.extends.0 {
            let parent = Origin::of(parent, &folder).with_context(|| format!("in {label}"))?;
            if !self.read.contains(&parent) {
                self.add(parent)?;
            }
        }
        self.read.extend(self.reading.pop());
        self.package = document.package.or(self.package.take());
        for (kind, tables) in [
            (Kind::Watch, document.watch),
            (Kind::Chunk, document.chunk),
            (Kind::Probe, document.probe),
            (Kind::Note, document.note),
        ] {
            for table in tables {
                let place = place(table.span().start);
                self.entries.push(Entry::new(kind, table.into_inner(), place.clone()).context(place)?);
            }
        }
        for cache in document.cache {
            let place = place(cache.span().start);
            self.caches.push(cache.into_inner().checked().context(place)?);
        }
        Ok((document.name, document.description))
    }
}

/// Shortens serde's list of valid keys to the one that was probably meant.
fn explain(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.starts_with("unknown field"), quoted.next()) {
        (true, Some(key)) => {
            format!("unknown key `{key}`; did you mean `{}`?", nearest(key, quoted, 1).concat())
        }
        _ => message.into(),
    }
}

/// The candidates most like `wanted`, best first.
pub(crate) fn nearest<T: AsRef<str>>(
    wanted: &str,
    candidates: impl IntoIterator<Item = T>,
    count: usize,
) -> Vec<String> {
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(wanted, name) + strsim::sorensen_dice(wanted, name)
    };
    let mut scored: Vec<_> =
        candidates.into_iter().map(|name| (likeness(name.as_ref()), name.as_ref().to_owned())).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    scored.dedup();
    scored.into_iter().take(count).map(|(_, name)| name).collect()
}

fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.files().filter_map(|file| file.path().file_stem()?.to_str())
}

impl Recipe {
    /// Reads a built-in recipe by its name, or a file.
    pub fn load(reference: &str) -> Result<Self> {
        crate::depth::on_large_stacks(|| {
            let mut loader = Loader::default();
            let (name, description) = loader.add(Origin::of(reference, Path::new(""))?)?;
            let Loader { package, mut entries, caches, .. } = loader;
            let package = package
                .with_context(|| format!("{reference} needs `package`: the crate or Python package"))?;
            let Some(first) = entries.first() else {
                bail!("{reference} has no [[chunk]], [[probe]] or [[note]]; add one")
            };
            let language = first.language;
            if let Some(other) = entries.iter().find(|entry| entry.language != language) {
                bail!("{}: this recipe mixes Rust and Python files; write one for each", other.place);
            }
            ensure!(
                caches.is_empty() || language == Language::Python,
                "{reference}: a [[cache]] is for Python engines; remove it"
            );
            entries.sort_by_key(|entry| entry.kind);
            Ok(Self { name, description, package, language, entries, caches })
        })
    }

    /// Every built-in recipe.
    pub fn built_in() -> Result<Vec<Self>> {
        built_in_names().map(Self::load).collect()
    }

    /// A built-in recipe as it is written.
    pub fn built_in_text(name: &str) -> Result<&'static str> {
        BUILT_IN.get_file(format!("{name}.toml")).and_then(|file| file.contents_utf8()).with_context(|| {
            let names = nearest(name, built_in_names(), usize::MAX).join(", ");
            format!("there is no built-in recipe `{name}`; use one of {names}, or the path of a .toml file")
        })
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
