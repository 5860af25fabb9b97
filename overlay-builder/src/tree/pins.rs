//! `--pins`: building only from a base that was recorded before.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Tree;
use crate::manifest::Manifest;

const MAX_LISTED_PROBLEMS: usize = 10;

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
            problems[..problems.len().min(MAX_LISTED_PROBLEMS)].concat()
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

/// Reads the output of `sha256sum`, as hashes by path.
fn parse_sums(text: &str) -> Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::new();
    for (index, line) in text.lines().enumerate() {
        if line.trim().is_empty() || line.starts_with('#') {
            continue;
        }
        let parts = line.split_once(' ').filter(|(hash, _)| hash.len() == 64);
        let (hash, path) = parts.with_context(|| format!("line {} is not `<sha256>  <path>`", index + 1))?;
        // `sha256sum --binary` writes `*` before the path.
        let path = path.trim_start_matches([' ', '*']).trim_start_matches("./");
        hashes.insert(path.into(), hash.to_lowercase());
    }
    Ok(hashes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_read_in_text_and_binary_mode() {
        let text = format!("# pins\n{}  ./a b.py\n\n{} *c.py\n", "A".repeat(64), "1".repeat(64));
        let expected = BTreeMap::from([("a b.py".into(), "a".repeat(64)), ("c.py".into(), "1".repeat(64))]);
        assert_eq!(parse_sums(&text).unwrap(), expected);
        assert_eq!(parse_sums("\nabc  a.py").unwrap_err().to_string(), "line 2 is not `<sha256>  <path>`");
    }
}
