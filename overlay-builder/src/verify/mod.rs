//! Proves that a tree is what was built, and that it is its base plus probes.
//!
//! `hashes` compares files with the manifest. `proof` does not trust those hashes, and takes the
//! probes out again, with `strip`.

pub(crate) mod hashes;
mod proof;
pub(crate) mod strip;

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::files::content::sha256;
use crate::files::sources::Sources;
use crate::files::{MANIFEST, SUMS};
use crate::manifest::Manifest;
use crate::syntax::depth::on_large_stacks;
use hashes::{base_problems, file_problems};
use proof::proof_problems;

/// What [`verify`] found.
pub struct Verdict {
    /// What is wrong. A sound tree has nothing here.
    pub problems: Vec<String>,
    pub(crate) manifest: Option<Manifest>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.problems.is_empty()
            && let Some(manifest) = &self.manifest
        {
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
        problems = on_large_stacks(|| Ok(proof_problems(out, &manifest)))?;
    }
    if let Some(sources) = sources {
        problems.extend(base_problems(sources, &manifest)?);
    }
    Ok(Verdict { problems, manifest: Some(manifest) })
}
