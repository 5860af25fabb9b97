//! The pipeline: match the recipe, copy the base, insert the probes, and record it all in a manifest.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::Tree;
use crate::files::content::{Content, sha256};
use crate::files::sources::Sources;
use crate::insert::edit::Edited;
use crate::insert::insert_probes;
use crate::insert::pending_hash::{PENDING_HASH, swap_hash};
use crate::manifest::{FORMAT, FileRecord, Manifest, ProbeRecord};
use crate::matching::candidates::Candidates;
use crate::matching::matches::Matches;
use crate::matching::parsed_file::ParsedFile;
use crate::matching::placement::Placement;
use crate::recipe::Recipe;
use crate::recipe::kind::Kind;
use crate::runtime::cargo::packages::{Packages, whole_packages};
use crate::syntax::language::Language;
use crate::verify::strip::differs_only_by_probes;

pub(super) fn plan(recipe: &Recipe, sources: &Sources, on: bool) -> Result<Tree> {
    let candidates = Candidates::read(recipe, sources)?;
    let matches = Matches::find(&candidates)?;
    let touched: Vec<_> = matches.by_file.keys().copied().collect();

    let mut files = match recipe.language {
        Language::Python => BTreeMap::new(),
        Language::Rust => whole_packages(sources, &touched)?,
    };
    for &path in &touched {
        files.insert(path.to_owned(), candidates.parsed[path].content.clone());
    }

    // The new bytes of each file that differs from its base.
    let mut outputs = BTreeMap::new();
    let mut crates = BTreeMap::new();
    if recipe.language == Language::Rust {
        let packages = Packages::read(&files, &recipe.package)?;
        crates = packages.patchable(&touched)?;
        if on {
            outputs = packages.depending_on_runtime(sources, &touched)?;
        }
    }
    let instrumented = if on { instrument_all(recipe, &candidates, &matches)? } else { BTreeMap::new() };

    let probes = instrumented
        .keys()
        .flat_map(|&path| probe_records(path, &candidates.parsed[path], &matches.by_file[path]));
    let mut manifest = Manifest {
        format: FORMAT,
        builder: env!("CARGO_PKG_VERSION").into(),
        overlay: String::new(),
        on,
        language: recipe.language,
        package: recipe.package.clone(),
        recipe: recipe.name.clone(),
        recipe_sha256: recipe.hash()?,
        crates,
        probes: probes.collect(),
        unfit: matches.unfit.clone(),
        files: files
            .iter()
            .map(|(path, base)| file_record(path, base, instrumented.get(path.as_str())))
            .collect(),
    };
    let edited_hashes = instrumented.iter().map(|(&path, edited)| (path, sha256(&edited.bytes))).collect();
    manifest.overlay = manifest.overlay_hash(&edited_hashes);
    for (path, edited) in instrumented {
        outputs.insert(path.to_owned(), edited.bytes);
    }

    let mut remarks = matches.remarks;
    if on && manifest.probes.iter().all(|probe| probe.kind != Kind::Chunk) {
        remarks.push(
            "the recipe opens no chunk, so spans are recorded only with PREFILL_TRACE_SCOPE=all".into(),
        );
    }
    let mut tree = Tree { manifest, files, changed: BTreeMap::new(), remarks };
    replace_files(&mut tree, outputs);
    Ok(tree)
}

fn instrument_all<'a>(
    recipe: &Recipe,
    candidates: &Candidates,
    matches: &Matches<'a>,
) -> Result<BTreeMap<&'a str, Edited>> {
    let instrument_one = |(&path, placements): (&&'a str, &Vec<Placement>)| {
        let edited = instrument(recipe, &candidates.parsed[path], placements);
        Ok((path, edited.with_context(|| format!("cannot instrument {path}"))?))
    };
    // Collected in order first, so that the same input always gives the same error.
    let results: Vec<_> = matches.by_file.par_iter().map(instrument_one).collect();
    results.into_iter().collect()
}

fn instrument(recipe: &Recipe, file: &ParsedFile, placements: &[Placement]) -> Result<Edited> {
    let edited = insert_probes(recipe, file, placements)?;
    let is_proven = differs_only_by_probes(recipe.language, &edited.bytes, &file.content.bytes)
        .context("with its probes")?;
    ensure!(
        is_proven,
        "the probes would change its meaning; leave it out of the recipe, and report this as a bug"
    );
    Ok(edited)
}

/// Its output hash is the base's until `replace_files` changes it.
fn file_record(path: &str, base: &Content, edited: Option<&Edited>) -> FileRecord {
    let hash = sha256(&base.bytes);
    FileRecord {
        path: path.into(),
        base_sha256: Some(hash.clone()),
        output_sha256: hash,
        inserted: edited.map(|edited| edited.inserted.clone()),
    }
}

/// Puts each output, with the overlay hash filled in, in the place of its base.
fn replace_files(tree: &mut Tree, mut outputs: BTreeMap<String, Vec<u8>>) {
    for record in &mut tree.manifest.files {
        let Some(mut output) = outputs.remove(&record.path) else { continue };
        let Some(file) = tree.files.get_mut(&record.path) else { continue };
        swap_hash(&mut output, PENDING_HASH, &tree.manifest.overlay);
        record.output_sha256 = sha256(&output);
        let base = std::mem::replace(&mut file.bytes, output);
        tree.changed.insert(record.path.clone(), base);
    }
}

fn probe_records(path: &str, file: &ParsedFile, placements: &[Placement]) -> Vec<ProbeRecord> {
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
