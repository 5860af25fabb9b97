//! Catches a tree whose hashes were rewritten to match an edit.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::strip::differs_only_by_probes;
use crate::files::content::sha256;
use crate::insert::pending_hash::{PENDING_HASH, swap_hash};
use crate::manifest::{FileRecord, Manifest};
use crate::runtime;

pub(super) fn proof_problems(out: &Path, manifest: &Manifest) -> Vec<String> {
    let proofs: Vec<_> = manifest.files.par_iter().map(|file| prove(out, manifest, file)).collect();
    let mut edited = BTreeMap::new();
    let mut problems = Vec::new();
    for (file, proof) in manifest.files.iter().zip(proofs) {
        match proof {
            Ok(Some(hash)) => {
                edited.insert(file.path.as_str(), hash);
            }
            Ok(None) => {}
            Err(error) => problems.push(format!("{}: {error:#}", file.path)),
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
        let may_differ = match file.base_sha256 {
            None => file.path.starts_with(runtime::folder(manifest.language)),
            Some(_) => Path::new(&file.path).ends_with("Cargo.toml"),
        };
        let is_base = file.base_sha256.as_ref() == Some(&file.output_sha256);
        ensure!(is_base || (manifest.on && may_differ), "it has no probe, yet is not its base");
        return Ok(None);
    };
    let mut output = std::fs::read(out.join(&file.path))?;
    let base = inserted.restore(&output).filter(|base| sha256(base) == *base_hash);
    let base = base.context("taking out what was inserted does not give its base")?;
    let is_proven = differs_only_by_probes(manifest.language, &output, &base)?;
    ensure!(is_proven, "stripping its probes does not give its base's syntax tree");
    swap_hash(&mut output, &manifest.overlay, PENDING_HASH);
    Ok(Some(sha256(&output)))
}
