//! An overlay in memory. Every refusal comes before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use similar::TextDiff;

use crate::edit::{self, Inserted};
use crate::language::Language;
use crate::manifest::{self, FileRecord, MANIFEST, Manifest, PENDING_HASH, ProbeRecord, SUMS, sha256};
use crate::matching::{Candidates, Parsed, Placement};
use crate::recipe::{Kind, Recipe};
use crate::sources::{Content, Sources};
use crate::{depth, python, rust};

/// An off or on tree, ready to be written.
pub struct Tree {
    pub(crate) manifest: Manifest,
    pub(crate) files: BTreeMap<String, Content>,
    /// The base of each file that differs from it.
    changed: BTreeMap<String, Vec<u8>>,
    remarks: Vec<String>,
}

impl Tree {
    /// Matches the recipe against the source, and with `on` inserts the probes.
    pub fn plan(recipe: &Recipe, sources: &Sources, on: bool) -> Result<Self> {
        depth::on_large_stacks(|| Self::plan_here(recipe, sources, on))
    }

    fn plan_here(recipe: &Recipe, sources: &Sources, on: bool) -> Result<Self> {
        let candidates = Candidates::read(recipe, sources)?;
        let matches = candidates.matches()?;
        let touched: Vec<_> = matches.by_file.keys().copied().collect();
        let mut files = match recipe.language {
            Language::Python => BTreeMap::new(),
            Language::Rust => rust::whole_packages(sources, &touched)?,
        };
        files.extend(touched.iter().map(|&path| (path.to_owned(), candidates.parsed[path].content.clone())));
        let bases: BTreeMap<_, _> =
            files.iter().map(|(path, file)| (path.clone(), sha256(&file.bytes))).collect();

        let (mut outputs, mut inserted, mut crates) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        if recipe.language == Language::Rust {
            let cargo = rust::Packages::read(&files, &recipe.package)?;
            crates = cargo.patchable(&touched)?;
            if on {
                outputs = cargo.depending_on_runtime(sources, &touched)?;
            }
        }
        let placed = matches.by_file.iter().filter(|_| on).collect::<Vec<_>>();
        let edit = |&(&path, placements): &(&&str, &Vec<_>)| {
            instrument(recipe, &candidates.parsed[path], placements)
                .with_context(|| format!("cannot instrument {path}"))
        };
        for (&(&path, _), edited) in placed.iter().zip(placed.par_iter().map(edit).collect::<Vec<_>>()) {
            let (output, places) = edited?;
            outputs.insert(path.to_owned(), output);
            inserted.insert(path, places);
        }

        let record = |(path, base): (String, String)| FileRecord {
            output_sha256: base.clone(),
            base_sha256: Some(base),
            inserted: inserted.get(&*path).cloned(),
            path,
        };
        let probes = placed
            .iter()
            .flat_map(|&(&path, placements)| probe_records(path, &candidates.parsed[path], placements));
        let mut manifest = Manifest {
            format: manifest::FORMAT,
            builder: env!("CARGO_PKG_VERSION").into(),
            overlay: String::new(),
            on,
            language: recipe.language,
            package: recipe.package.clone(),
            recipe: recipe.name.clone(),
            recipe_sha256: recipe.hash()?,
            crates,
            probes: probes.collect(),
            files: bases.into_iter().map(record).collect(),
        };
        manifest.overlay =
            manifest.overlay_hash(&inserted.keys().map(|&path| (path, sha256(&outputs[path]))).collect());

        let mut changed = BTreeMap::new();
        for record in &mut manifest.files {
            if let (Some(mut output), Some(file)) =
                (outputs.remove(&record.path), files.get_mut(&record.path))
            {
                manifest::swap_hash(&mut output, PENDING_HASH, &manifest.overlay);
                record.output_sha256 = sha256(&output);
                changed.insert(record.path.clone(), std::mem::replace(&mut file.bytes, output));
            }
        }
        let mut remarks = matches.remarks;
        if on && manifest.probes.iter().all(|probe| probe.kind != Kind::Chunk) {
            remarks.push(
                "the recipe opens no chunk, so spans are recorded only with PREFILL_TRACE_SCOPE=all".into(),
            );
        }
        Ok(Self { manifest, files, changed, remarks })
    }

    /// Adds the recorder to an on tree. A Python tree takes it from `wheel`, or else from the
    /// package that was installed with this program.
    pub fn add_runtime(&mut self, wheel: Option<&Path>) -> Result<()> {
        let Manifest { on, language, overlay, probes, .. } = &self.manifest;
        let has_own_rows = |probe: &&ProbeRecord| matches!(probe.kind, Kind::Probe | Kind::Note);
        let phases: BTreeSet<_> = probes.iter().filter(has_own_rows).map(|probe| &*probe.phase).collect();
        let runtime = match (on, language) {
            (false, _) => BTreeMap::new(),
            (true, Language::Python) => python::runtime(wheel, overlay, &phases)?,
            (true, Language::Rust) => rust::runtime(overlay, &phases, &self.manifest.crates),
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
            let (old, new) =
                (String::from_utf8_lossy(base), String::from_utf8_lossy(&self.files[path].bytes));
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
        let quoted =
            |path: &str| shlex::try_quote(&out.join(path).to_string_lossy()).unwrap_or_default().into_owned();
        match (self.manifest.on, self.manifest.language) {
            (false, _) => {
                "It is the source, byte for byte. Build with --on, to another folder, to get the probes.\n"
                    .into()
            }
            (true, Language::Python) => python::usage(&quoted),
            (true, Language::Rust) => rust::usage(&quoted),
        }
    }
}

fn instrument(recipe: &Recipe, file: &Parsed, placements: &[Placement]) -> Result<(Vec<u8>, Inserted)> {
    let language = recipe.language;
    let insertions = language.insertions(&file.text, &file.outline, placements, &recipe.caches);
    let is_utf8 = file.text.as_bytes() == file.content.bytes;
    let fits = is_utf8 || insertions.iter().all(|insertion| insertion.text.is_ascii());
    ensure!(fits, "it is not UTF-8, so the recipe's expressions for it must be ASCII");
    let (output, inserted) = edit::apply(&file.content.bytes, insertions);
    let is_proven =
        language.differs_only_by_probes(&output, &file.content.bytes).context("with its probes")?;
    ensure!(
        is_proven,
        "the probes would change its meaning; leave it out of the recipe, and report this as a bug"
    );
    Ok((output, inserted))
}

fn probe_records(path: &str, file: &Parsed, placements: &[Placement]) -> Vec<ProbeRecord> {
    let record = |placement: &Placement| ProbeRecord {
        kind: placement.entry.kind,
        phase: placement.phase().into(),
        file: path.into(),
        line: file.lines.at(placement.offset()),
        function: placement.function.name.clone(),
    };
    let mut records: Vec<_> = placements.iter().map(record).collect();
    records.sort_by_key(|record| record.line);
    records
}
