//! Compares the files of a tree, and of its source, with the hashes in its manifest.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use walkdir::WalkDir;

use crate::files::content::sha256;
use crate::files::sources::{Sources, is_build_cache};
use crate::files::{MANIFEST, SUMS};
use crate::manifest::Manifest;
use crate::runtime::cargo::packages::package_files;
use crate::syntax::language::Language;

/// Files that are changed, missing or extra.
pub(crate) fn file_problems(out: &Path, manifest: &Manifest) -> Result<Vec<String>> {
    let mut expected: BTreeMap<_, _> =
        manifest.files.iter().map(|file| (&*file.path, &file.output_sha256)).collect();
    let mut problems = Vec::new();
    let read = |name| std::fs::read(out.join(name)).unwrap_or_default();
    if read(SUMS) != manifest.sums(&read(MANIFEST)).as_bytes() {
        problems.push(format!("{SUMS} or {MANIFEST} has changed, since they disagree"));
    }
    let walk = WalkDir::new(out).min_depth(1).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !is_build_cache(entry)) {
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

/// Source files that have changed, gone or appeared since the build.
pub(super) fn base_problems(sources: &Sources, manifest: &Manifest) -> Result<Vec<String>> {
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
        let now = package_files(sources, &bases.keys().copied().collect::<Vec<_>>())?;
        let added = now.iter().filter(|path| !bases.contains_key(path.as_str()));
        problems.extend(added.map(|path| format!("the base has gained {path} since the build")));
    }
    Ok(problems)
}
