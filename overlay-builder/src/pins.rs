//! `--pins`: building only from a base that was recorded before.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::manifest::{Manifest, parse_sums};
use crate::tree::Tree;

impl Tree {
    /// Refuses a base file that `pins` lacks, or has with another hash. `pins` is an earlier
    /// `overlay.json`, or the output of `sha256sum`.
    pub fn check_pins(&self, pins: &Path) -> Result<()> {
        let pinned = read(pins).with_context(|| format!("cannot read the pins in {}", pins.display()))?;
        let mut problems = Vec::new();
        for (path, base) in self.manifest.bases() {
            match pinned.get(path) {
                Some(pin) if pin == base => {}
                Some(pin) => problems.push(format!("  {path} is {base:.12}, and is pinned as {pin:.12}\n")),
                None => problems.push(format!("  {path} is not pinned\n")),
            }
        }
        ensure!(
            problems.is_empty(),
            "the base is not the one pinned in {}:\n{}Use the pinned source, or review the change and pin it again",
            pins.display(),
            problems[..problems.len().min(10)].concat()
        );
        Ok(())
    }
}

fn read(pins: &Path) -> Result<BTreeMap<String, String>> {
    let text = cli_support::read_text(pins)?;
    let text = text.trim_start();
    if !text.starts_with('{') {
        return parse_sums(text);
    }
    Ok(Manifest::parse(text.as_bytes())?.bases().map(|(path, base)| (path.into(), base.into())).collect())
}
