//! Proves that a tree is what was built, and that it is its base plus probes.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::language::Language;
use crate::manifest::{self, FileRecord, MANIFEST, Manifest, PENDING_HASH, SUMS, sha256};
use crate::sources::{Sources, is_build_cache};
use crate::{depth, python, rust};

/// What [`verify`] found.
pub struct Verdict {
    /// What is wrong. A sound tree has nothing here.
    pub problems: Vec<String>,
    pub(crate) manifest: Option<Manifest>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(manifest), true) = (&self.manifest, self.problems.is_empty()) {
            return writeln!(f, "Verified {}", manifest.summary());
        }
        writeln!(f, "Verification FAILED. Do not use this tree; build it again in a new folder.")?;
        self.problems.iter().try_for_each(|problem| writeln!(f, "  - {problem}"))
    }
}

/// Checks the tree in `out`, and that `sources`, if given, still are its base.
pub fn verify(out: &Path, sources: Option<&Sources>) -> Result<Verdict> {
    let is_overlay = out.join(MANIFEST).exists() || out.join(SUMS).exists();
    ensure!(is_overlay, "{} has no {MANIFEST}; give the --out folder of a build", out.display());
    let failed = |problem: String| Ok(Verdict { problems: vec![problem], manifest: None });
    let Ok(sums) = std::fs::read_to_string(out.join(SUMS)) else {
        return failed(format!("{SUMS} is missing"));
    };
    let Ok(json) = std::fs::read(out.join(MANIFEST)) else { return failed(format!("{MANIFEST} is missing")) };
    let manifest = match Manifest::parse(&json) {
        Err(_) if !sums.contains(&sha256(&json)) => return failed(format!("{MANIFEST} has changed")),
        parsed => parsed.with_context(|| format!("cannot read {}", out.join(MANIFEST).display()))?,
    };
    let mut problems = file_problems(out, &manifest)?;
    if problems.is_empty() {
        problems = depth::on_large_stacks(|| Ok(proof_problems(out, &manifest)))?;
    }
    if let Some(sources) = sources {
        problems.extend(base_problems(sources, &manifest)?);
    }
    Ok(Verdict { problems, manifest: Some(manifest) })
}

/// Files that are changed, missing or extra.
pub(crate) fn file_problems(out: &Path, manifest: &Manifest) -> Result<Vec<String>> {
    let mut expected: BTreeMap<_, _> =
        manifest.files.iter().map(|file| (&*file.path, &file.output_sha256)).collect();
    let mut problems = Vec::new();
    let read = |name| std::fs::read(out.join(name)).unwrap_or_default();
    if read(SUMS) != manifest.sums(&read(MANIFEST)).as_bytes() {
        problems.push(format!("{SUMS} or {MANIFEST} has changed, since they disagree"));
    }
    for entry in WalkDir::new(out)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_build_cache(entry))
    {
        let entry = entry?;
        let path = entry.path().strip_prefix(out)?.to_string_lossy();
        match expected.remove(&*path) {
            Some(hash) if entry.file_type().is_file() && sha256(&std::fs::read(entry.path())?) == *hash => {}
            Some(_) => problems.push(format!("{path} has changed")),
            // Cargo makes a lock file when it builds in a tree that has none.
            None if path == "Cargo.lock" && manifest.language == Language::Rust => {}
            None if entry.file_type().is_dir() || [MANIFEST, SUMS].contains(&&*path) => {}
            None => problems.push(format!("{path} is extra")),
        }
    }
    problems.extend(expected.keys().map(|path| format!("{path} is missing")));
    Ok(problems)
}

/// Catches a tree whose hashes were rewritten to match an edit.
fn proof_problems(out: &Path, manifest: &Manifest) -> Vec<String> {
    let prove = |file| prove(out, manifest, file).map_err(|error| format!("{}: {error:#}", file.path));
    let (mut edited, mut problems) = (BTreeMap::new(), Vec::new());
    for (file, proof) in manifest.files.iter().zip(manifest.files.par_iter().map(prove).collect::<Vec<_>>()) {
        match proof {
            Ok(hash) => edited.extend(hash.map(|hash| (&*file.path, hash))),
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() && manifest.overlay_hash(&edited) != manifest.overlay {
        problems.push("the overlay hash is not that of these files".into());
    }
    problems
}

/// For an instrumented file, returns its part of the overlay hash.
fn prove(out: &Path, manifest: &Manifest, file: &FileRecord) -> Result<Option<String>> {
    let (Some(base_hash), Some(inserted)) = (&file.base_sha256, &file.inserted) else {
        let may_differ = match (&file.base_sha256, manifest.language) {
            (None, Language::Python) => file.path.starts_with(python::RUNTIME_FOLDER),
            (None, Language::Rust) => file.path.starts_with(rust::RUNTIME_FOLDER),
            (Some(_), _) => Path::new(&file.path).ends_with("Cargo.toml"),
        };
        let is_base = file.base_sha256.as_ref() == Some(&file.output_sha256);
        ensure!(is_base || (manifest.on && may_differ), "it has no probe, yet is not its base");
        return Ok(None);
    };
    let mut output = std::fs::read(out.join(&file.path))?;
    let base = inserted.restore(&output).filter(|base| sha256(base) == *base_hash);
    let base = base.context("taking out what was inserted does not give its base")?;
    let is_proven = manifest.language.differs_only_by_probes(&output, &base)?;
    ensure!(is_proven, "stripping its probes does not give its base's syntax tree");
    manifest::swap_hash(&mut output, &manifest.overlay, PENDING_HASH);
    Ok(Some(sha256(&output)))
}

fn base_problems(sources: &Sources, manifest: &Manifest) -> Result<Vec<String>> {
    let bases: BTreeMap<_, _> = manifest.bases().collect();
    let mut problems = Vec::new();
    for (path, hash) in &bases {
        match sources.read(path) {
            Ok(file) if sha256(&file.bytes) == **hash => {}
            Ok(_) => problems.push(format!("the base of {path} has changed since the build")),
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    if manifest.language == Language::Rust {
        let now = rust::package_files(sources, &bases.keys().copied().collect::<Vec<_>>())?;
        let added = now.iter().filter(|path| !bases.contains_key(path.as_str()));
        problems.extend(added.map(|path| format!("the base has gained {path} since the build")));
    }
    Ok(problems)
}
