//! An overlay in memory. `plan` makes it, `pins` checks its base, and `write` puts it on disk. Every
//! refusal comes before anything is written.

mod pins;
mod plan;
pub(crate) mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use similar::TextDiff;

use crate::files::content::{Content, sha256};
use crate::files::sources::Sources;
use crate::files::{MANIFEST, SUMS};
use crate::manifest::{FileRecord, Manifest, ProbeRecord};
use crate::recipe::Recipe;
use crate::recipe::kind::Kind;
use crate::runtime;
use crate::syntax::depth::on_large_stacks;
use crate::syntax::language::Language;

/// An off or on tree, ready to be written.
pub struct Tree {
    manifest: Manifest,
    files: BTreeMap<String, Content>,
    /// The base of each file that differs from it.
    changed: BTreeMap<String, Vec<u8>>,
    remarks: Vec<String>,
}

impl Tree {
    /// Matches the recipe against the source, and with `on` inserts the probes.
    pub fn plan(recipe: &Recipe, sources: &Sources, on: bool) -> Result<Self> {
        on_large_stacks(|| plan::plan(recipe, sources, on))
    }

    /// Adds the recorder to an on tree. A Python tree takes it from `wheel`, or else from the
    /// package that was installed with this program.
    pub fn add_runtime(&mut self, wheel: Option<&Path>) -> Result<()> {
        let Manifest { on, language, overlay, probes, unfit, .. } = &self.manifest;
        let has_own_rows = |probe: &&ProbeRecord| matches!(probe.kind, Kind::Probe | Kind::Note);
        let phases: BTreeSet<_> = probes.iter().filter(has_own_rows).map(|probe| &*probe.phase).collect();
        let a_file = probes.first().map_or("", |probe| &probe.file);
        let runtime = match (on, language) {
            (false, _) => BTreeMap::new(),
            (true, Language::Python) => runtime::python::files(wheel, overlay, &phases, unfit, a_file)?,
            (true, Language::Rust) => runtime::rust::files(overlay, &phases, unfit, &self.manifest.crates)?,
        };
        for path in runtime.keys().map(String::as_str).chain([MANIFEST, SUMS]) {
            ensure!(
                !self.files.contains_key(path),
                "the source has its own {path}, which the overlay needs; move it away"
            );
        }
        for (path, file) in runtime {
            let output_sha256 = sha256(&file.bytes);
            self.manifest.files.push(FileRecord {
                path: path.clone(),
                base_sha256: None,
                output_sha256,
                inserted: None,
            });
            self.files.insert(path, file);
        }
        Ok(())
    }

    /// A name that changes with any byte of the tree, the runtime included.
    pub fn cache_name(&self) -> String {
        let hashes = self.manifest.sums(self.manifest.overlay.as_bytes()) + &self.manifest.builder;
        format!("{:.24}", sha256(hashes.as_bytes()))
    }

    /// What the user should know, though it stops nothing.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// The edits, as a unified diff.
    pub fn diff(&self) -> String {
        let diff = |(path, base): (&String, &Vec<u8>)| {
            let old = String::from_utf8_lossy(base);
            let new = String::from_utf8_lossy(&self.files[path].bytes);
            TextDiff::from_lines(&*old, &*new)
                .unified_diff()
                .header(&format!("a/{path}"), &format!("b/{path}"))
                .to_string()
        };
        self.changed.iter().map(diff).collect()
    }

    /// One line on what the tree is.
    pub fn summary(&self) -> String {
        self.manifest.summary()
    }

    /// How to run an engine with this tree, once it is written to `out`.
    pub fn usage(&self, out: &Path) -> String {
        let entry_point = out.join(runtime::entry_point(self.manifest.language));
        let quoted = shlex::try_quote(&entry_point.to_string_lossy()).unwrap_or_default().into_owned();
        match (self.manifest.on, self.manifest.language) {
            (false, _) => {
                "It is the source, byte for byte. Build with --on, to another folder, to get the probes.\n"
                    .into()
            }
            (true, Language::Python) => runtime::python::usage(&quoted),
            (true, Language::Rust) => runtime::rust::usage(&quoted),
        }
    }
}
