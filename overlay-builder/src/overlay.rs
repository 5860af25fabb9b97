//! An on tree on disk, verified, as something that launches an engine needs to know it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::content::sha256;
use crate::manifest::Manifest;
use crate::recipe::kind::Kind;
use crate::runtime;
use crate::syntax::language::Language;
use crate::verify::verify;

/// An on tree that has passed [`verify`].
pub struct Overlay {
    folder: PathBuf,
    manifest: Manifest,
}

impl Overlay {
    /// Verifies the tree, and refuses one that fails or is an off tree.
    pub fn open(folder: &Path) -> Result<Self> {
        let verdict = verify(folder, None)?;
        ensure!(verdict.problems.is_empty(), "{}: {}", folder.display(), verdict.to_string().trim_end());
        let manifest = verdict.manifest.context("it has no manifest")?;
        ensure!(manifest.on, "{} is an off tree, with no probes; build one with --on", folder.display());
        Ok(Self { folder: folder.canonicalize()?, manifest })
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The hash that traces name it by.
    pub fn hash(&self) -> &str {
        &self.manifest.overlay
    }

    /// The crate or Python package that it instruments.
    pub fn package(&self) -> &str {
        &self.manifest.package
    }

    /// That package's language.
    pub fn language(&self) -> Language {
        self.manifest.language
    }

    /// The path and the base's SHA-256 of each file that came from the source.
    pub fn bases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.manifest.bases()
    }

    /// The files in which it opens a chunk.
    pub fn chunk_files(&self) -> BTreeSet<&str> {
        let chunks = self.manifest.probes.iter().filter(|probe| probe.kind == Kind::Chunk);
        chunks.map(|probe| &*probe.file).collect()
    }

    /// One hash over all of [`bases`](Self::bases).
    pub fn source_hash(&self) -> String {
        let sums: String = self.bases().map(|(path, hash)| format!("{hash}  {path}\n")).collect();
        sha256(sums.as_bytes())
    }

    /// Whether the tree's file at `path` was made from these bytes.
    pub fn was_built_from(&self, path: &str, bytes: &[u8]) -> bool {
        self.bases().any(|(own, hash)| own == path && hash == sha256(bytes))
    }

    /// The runtime's folder, relative to the tree.
    pub fn runtime_folder(&self) -> &'static str {
        runtime::folder(self.language())
    }

    /// What puts it to use: a folder for `PYTHONPATH`, or a file for `cargo --config`.
    pub fn entry_point(&self) -> PathBuf {
        self.folder.join(runtime::entry_point(self.language()))
    }

    /// Each crate's name and its folder in the tree.
    pub fn crates(&self) -> &BTreeMap<String, String> {
        &self.manifest.crates
    }
}
