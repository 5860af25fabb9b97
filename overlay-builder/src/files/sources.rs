//! The engine's source: one or more folders, of which the last that has a file wins.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use globset::GlobBuilder;
use walkdir::{DirEntry, WalkDir};

use super::content::{Content, check_parsable_size};
use super::links::resolve_links;
use super::{MANIFEST, SUMS};

/// The folders that an overlay is built from.
pub struct Sources {
    roots: Vec<PathBuf>,
}

pub(crate) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '{'])
}

/// What cargo and Python leave behind when they use a tree.
pub(crate) fn is_build_cache(entry: &DirEntry) -> bool {
    let is_target = || entry.file_name() == "target" && entry.path().with_file_name("Cargo.toml").exists();
    entry.depth() > 0 && entry.file_type().is_dir() && (entry.file_name() == "__pycache__" || is_target())
}

impl Sources {
    /// Each must be a folder.
    pub fn new(folders: &[PathBuf]) -> Result<Self> {
        let resolve = |folder: &PathBuf| {
            let root = folder.canonicalize().ok().filter(|root| root.is_dir());
            root.with_context(|| {
                format!("the source folder {} is missing; give --source an existing folder", folder.display())
            })
        };
        Ok(Self { roots: folders.iter().map(resolve).collect::<Result<_>>()? })
    }

    /// Refuses an output folder inside a source, which may be the production code itself.
    pub fn refuse_output_inside(&self, out: &Path) -> Result<()> {
        let resolved = resolve_links(out)?;
        if let Some(root) = self.roots.iter().find(|root| resolved.starts_with(root)) {
            bail!(
                "{} is inside the reference/production source {}; choose an --out that is outside it",
                out.display(),
                root.display()
            );
        }
        Ok(())
    }

    pub(crate) fn describe(&self) -> String {
        self.roots.iter().map(|root| root.display().to_string()).collect::<Vec<_>>().join(" or ")
    }

    pub(crate) fn locate(&self, path: &str) -> Option<PathBuf> {
        self.roots.iter().rev().map(|root| root.join(path)).find(|file| file.is_file())
    }

    pub(crate) fn read(&self, path: &str) -> Result<Content> {
        let file =
            self.locate(path).with_context(|| format!("{path} is missing from {}", self.describe()))?;
        Content::read(&file)
    }

    /// Reads a file that a recipe names, and that will be parsed.
    pub(crate) fn read_named(&self, path: &str) -> Result<Content> {
        if let Some(file) = self.locate(path) {
            let target = file.canonicalize()?;
            let is_inside = self.roots.iter().any(|root| target.starts_with(root));
            ensure!(
                is_inside,
                "it is a link that leaves the source, to {}; add that folder as a --source",
                target.display()
            );
            check_parsable_size(file.metadata()?.len())?;
        }
        self.read(path)
    }

    /// The files that a path or a glob names.
    pub(crate) fn matching(&self, pattern: &str) -> Result<BTreeSet<String>> {
        if !is_glob(pattern) {
            let exists = self.locate(pattern).is_some();
            return Ok(if exists { BTreeSet::from([pattern.to_owned()]) } else { BTreeSet::new() });
        }
        let glob = GlobBuilder::new(pattern).literal_separator(true).build()?.compile_matcher();
        let folder: Vec<_> = pattern.split('/').take_while(|part| !is_glob(part)).collect();
        let mut files = self.files_under(&folder.join("/"))?;
        files.retain(|file| glob.is_match(file));
        Ok(files)
    }

    /// Links are followed. Build caches, `.git` and a source's own overlay records are left out.
    pub(crate) fn files_under(&self, folder: &str) -> Result<BTreeSet<String>> {
        let mut files = BTreeSet::new();
        for root in self.roots.iter().filter(|root| root.join(folder).is_dir()) {
            let is_wanted = |entry: &DirEntry| !is_build_cache(entry) && entry.file_name() != ".git";
            let walk = WalkDir::new(root.join(folder)).follow_links(true).into_iter();
            for entry in walk.filter_entry(is_wanted) {
                let entry = match entry {
                    Err(error) if is_broken_link(&error) => continue,
                    entry => entry?,
                };
                if entry.file_type().is_file() {
                    let path = entry.path().strip_prefix(root)?;
                    let name = path.to_str().filter(|name| !name.contains(['\n', '\r']));
                    let name =
                        name.with_context(|| format!("{path:?} cannot be listed in {SUMS}; rename it"))?;
                    files.insert(name.to_owned());
                }
            }
        }
        if self.locate(SUMS).is_some() {
            files.retain(|file| ![MANIFEST, SUMS].contains(&file.as_str()));
        }
        Ok(files)
    }
}

/// A link to nowhere, or a loop of links.
fn is_broken_link(error: &walkdir::Error) -> bool {
    error.io_error().is_none_or(|cause| cause.kind() == std::io::ErrorKind::NotFound)
}
