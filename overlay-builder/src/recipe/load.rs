//! Reads a recipe, and the recipes that it `extends`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cli_support::read_text;
use serde::Deserialize;
use toml::Spanned;

use super::cache::Cache;
use super::entry::Entry;
use super::kind::Kind;
use super::suggest::with_suggested_key;
use super::table::{OneOrMany, Table};
use super::{Recipe, built_in};
use crate::syntax::language::Language;
use crate::syntax::line_numbers::LineNumbers;

const MAX_DEPTH: usize = 32;

pub(super) fn load(reference: &str) -> Result<Recipe> {
    let mut loader = Loader::default();
    loader.add(Origin::of(reference, Path::new(""))?)?;
    let Loader { name, description, package, mut entries, caches, covers, .. } = loader;
    let package =
        package.with_context(|| format!("{reference} needs `package`: the crate or Python package"))?;
    let Some(first) = entries.first() else {
        bail!("{reference} has no [[chunk]], [[probe]] or [[note]]; add one")
    };
    let language = first.language;
    if let Some(other) = entries.iter().find(|entry| entry.language != language) {
        bail!("{}: this recipe mixes Rust and Python files; write one for each", other.location);
    }
    ensure!(
        caches.is_empty() || language == Language::Python,
        "{reference}: a [[cache]] is for Python engines; remove it"
    );
    entries.sort_by_key(|entry| entry.kind);
    Ok(Recipe { name, description, package, language, entries, caches, covers })
}

/// One recipe file, as it is written.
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
    graph: Vec<Spanned<Table>>,
    #[serde(default)]
    request: Vec<Spanned<Table>>,
    #[serde(default)]
    engine: Vec<Spanned<Table>>,
    #[serde(default)]
    cache: Vec<Spanned<Cache>>,
}

#[derive(Clone, PartialEq)]
enum Origin {
    BuiltIn(String),
    File(PathBuf),
}

impl Origin {
    fn of(reference: &str, relative_to: &Path) -> Result<Self> {
        let path = relative_to.join(reference);
        let is_file =
            reference.contains(['/', '.']) || (built_in::text(reference).is_err() && path.is_file());
        if !is_file {
            return Ok(Self::BuiltIn(reference.into()));
        }
        let path =
            path.canonicalize().with_context(|| format!("cannot read the recipe {}", path.display()))?;
        Ok(Self::File(path))
    }

    /// What messages call it.
    fn label(&self) -> String {
        match self {
            Self::BuiltIn(name) => format!("{name}.toml"),
            Self::File(path) => path.display().to_string(),
        }
    }

    fn text(&self) -> Result<String> {
        match self {
            Self::BuiltIn(name) => Ok(built_in::text(name)?.into()),
            Self::File(path) => read_text(path),
        }
    }

    /// What the paths in its `extends` are relative to.
    fn folder(&self) -> PathBuf {
        match self {
            Self::BuiltIn(_) => PathBuf::new(),
            Self::File(path) => path.with_file_name(""),
        }
    }
}

#[derive(Default)]
struct Loader {
    /// The chain of `extends` that is being followed, outermost first.
    reading: Vec<Origin>,
    /// A recipe that two others extend is added once.
    finished: Vec<Origin>,
    name: String,
    description: String,
    package: Option<String>,
    entries: Vec<Entry>,
    caches: Vec<Cache>,
    covers: Option<String>,
}

impl Loader {
    /// Adds a recipe after those that it extends, so that its own name and package win.
    fn add(&mut self, origin: Origin) -> Result<()> {
        let label = origin.label();
        let text = origin.text()?;
        let folder = origin.folder();
        ensure!(!self.reading.contains(&origin), "{label} extends itself; remove one `extends` of the cycle");
        ensure!(self.reading.len() < MAX_DEPTH, "{label}: `extends` is nested past the limit of {MAX_DEPTH}");
        let lines = LineNumbers::new(&text);
        let location_of = |offset| format!("{label} line {}", lines.at(offset));
        let document: Document = toml::from_str(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            anyhow!("{}: {}", location_of(offset), with_suggested_key(error.message()))
        })?;

        self.reading.push(origin.clone());
        for parent in &document.extends.0 {
            let parent = Origin::of(parent, &folder).with_context(|| format!("in {label}"))?;
            if !self.finished.contains(&parent) {
                self.add(parent)?;
            }
        }
        self.reading.pop();
        let is_built_in = matches!(origin, Origin::BuiltIn(_));
        self.finished.push(origin);
        if is_built_in {
            self.covers =
                Some(format!("The built-in recipe {} is for: {}", document.name, document.description));
        }

        self.name = document.name;
        self.description = document.description;
        if document.package.is_some() {
            self.package = document.package;
        }
        for (kind, tables) in [
            (Kind::Engine, document.engine),
            (Kind::Request, document.request),
            (Kind::Watch, document.watch),
            (Kind::Graph, document.graph),
            (Kind::Chunk, document.chunk),
            (Kind::Probe, document.probe),
            (Kind::Note, document.note),
        ] {
            for table in tables {
                let location = location_of(table.span().start);
                let entry = Entry::new(kind, table.into_inner(), location.clone(), is_built_in);
                self.entries.push(entry.context(location)?);
            }
        }
        for cache in document.cache {
            let location = location_of(cache.span().start);
            self.caches.push(cache.into_inner().checked().context(location)?);
        }
        Ok(())
    }
}
