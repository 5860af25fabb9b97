//! The engine's source: one or more folders, of which the last that has a file wins.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use globset::GlobBuilder;
use walkdir::{DirEntry, WalkDir};

use crate::manifest::{MANIFEST, SUMS};

/// The folders that an overlay is built from.
pub struct Sources {
    roots: Vec<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct Content {
    pub(crate) bytes: Vec<u8>,
    pub(crate) mode: u32,
}

impl Content {
    pub(crate) fn generated(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), mode: 0o644 }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read =
            || Ok(Self { mode: path.metadata()?.permissions().mode() & 0o777, bytes: std::fs::read(path)? });
        read().map_err(|error: std::io::Error| anyhow::anyhow!("cannot read {}: {error}", path.display()))
    }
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

    /// A source may be the reference for a comparison, or the production code itself.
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
        Content::read(
            &self.locate(path).with_context(|| format!("{path} is missing from {}", self.describe()))?,
        )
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
            let most = crate::language::MOST_FILE_BYTES as u64;
            ensure!(file.metadata()?.len() <= most, "it is past the size limit of {} MiB", most >> 20);
        }
        self.read(path)
    }

    /// The files that a path or a glob names.
    pub(crate) fn matching(&self, pattern: &str) -> Result<BTreeSet<String>> {
        if !is_glob(pattern) {
            return Ok(self.locate(pattern).map(|_| pattern.to_owned()).into_iter().collect());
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
            for entry in
                WalkDir::new(root.join(folder)).follow_links(true).into_iter().filter_entry(is_wanted)
            {
                let entry = match entry {
                    // A link to nowhere, or in a circle, adds no file.
                    Err(error)
                        if error
                            .io_error()
                            .is_none_or(|cause| cause.kind() == std::io::ErrorKind::NotFound) =>
                    {
                        continue;
                    }
                    entry => entry?,
                };
                if entry.file_type().is_file() {
                    let path = entry.path().strip_prefix(root)?;
                    let name = path.to_str().filter(|name| !name.contains(['\n', '\r']));
                    files.insert(
                        name.with_context(|| format!("{path:?} cannot be listed in {SUMS}; rename it"))?
                            .to_owned(),
                    );
                }
            }
        }
        if self.locate(SUMS).is_some() {
            files.retain(|file| ![MANIFEST, SUMS].contains(&file.as_str()));
        }
        Ok(files)
    }
}

/// Where a path that may not exist yet will be, with every link and `..` resolved.
pub(crate) fn resolve_links(path: &Path) -> Result<PathBuf> {
    fn resolve(path: &Path, links_left: u32) -> Result<PathBuf> {
        ensure!(links_left > 0, "{} is a loop of links; choose another path", path.display());
        let mut resolved = PathBuf::new();
        for part in path.components() {
            if part == Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            if let Ok(target) = resolved.read_link() {
                resolved.pop();
                resolved = resolve(&resolved.join(target), links_left - 1)?;
            }
        }
        Ok(resolved)
    }
    resolve(&std::path::absolute(path)?, 40)
}
