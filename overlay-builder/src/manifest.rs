//! `overlay.json` and `OVERLAY.sha256`: what a tree holds, and what it was made from.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files::MANIFEST;
use crate::files::content::sha256;
use crate::insert::edit::Inserted;
use crate::recipe::kind::Kind;
use crate::syntax::language::Language;

pub(crate) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) format: u32,
    pub(crate) builder: String,
    pub(crate) overlay: String,
    pub(crate) on: bool,
    pub(crate) language: Language,
    pub(crate) package: String,
    pub(crate) recipe: String,
    pub(crate) recipe_sha256: String,
    /// Rust: each crate's name and folder.
    pub(crate) crates: BTreeMap<String, String>,
    pub(crate) probes: Vec<ProbeRecord>,
    /// The entries of a built-in recipe that found no place in this source.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) unfit: BTreeSet<String>,
    pub(crate) files: Vec<FileRecord>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ProbeRecord {
    pub(crate) kind: Kind,
    pub(crate) phase: String,
    pub(crate) file: String,
    /// In the base.
    pub(crate) line: usize,
    pub(crate) function: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FileRecord {
    pub(crate) path: String,
    /// None for a file of the runtime.
    pub(crate) base_sha256: Option<String>,
    pub(crate) output_sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) inserted: Option<Inserted>,
}

impl Manifest {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } = serde_json::from_slice(bytes)?;
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this version reads up to {FORMAT}; upgrade overlay-builder"
        );
        Ok(serde_json::from_slice(bytes)?)
    }

    /// The path and the base's hash of each file that came from the source.
    pub(crate) fn bases(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().filter_map(|file| Some((file.path.as_str(), file.base_sha256.as_deref()?)))
    }

    /// Covers the recipe, the base and the probes. `edited` has the hash of each instrumented file
    /// with `PENDING_HASH` in it.
    pub(crate) fn overlay_hash(&self, edited: &BTreeMap<&str, String>) -> String {
        let mut text = format!("{} {}\n", if self.on { "on" } else { "off" }, self.recipe_sha256);
        for (path, base) in self.bases() {
            text += &format!("{base} {} {path}\n", edited.get(path).map_or(base, String::as_str));
        }
        for probe in &self.probes {
            text += &format!("{} {}:{}\n", probe.phase, probe.file, probe.line);
        }
        sha256(text.as_bytes())
    }

    /// The text of `OVERLAY.sha256`, given that of `overlay.json`.
    pub(crate) fn sums(&self, json: &[u8]) -> String {
        let mut text = String::new();
        for file in &self.files {
            text += &format!("{}  {}\n", file.output_sha256, file.path);
        }
        text + &format!("{}  {MANIFEST}\n", sha256(json))
    }

    pub(crate) fn summary(&self) -> String {
        let Self { recipe, overlay, package, .. } = self;
        let edited = self.files.iter().filter(|file| file.inserted.is_some()).count();
        let tree = if self.on {
            format!("on tree of {package}, with {} probe(s) in {edited} file(s)", self.probes.len())
        } else {
            format!("off tree of {package}, with {} file(s)", self.files.len())
        };
        format!("the {tree}, from the recipe {recipe}.\nOverlay {overlay}")
    }
}
