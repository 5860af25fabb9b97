//! Resolves links in a path that, unlike one for `canonicalize`, need not exist.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

/// As in Linux.
const MAX_LINKS: u32 = 40;

/// Where a path that may not exist yet will be, with every link and `..` resolved.
pub(crate) fn resolve_links(path: &Path) -> Result<PathBuf> {
    fn resolve(path: &Path, links_left: u32) -> Result<PathBuf> {
        ensure!(links_left > 0, "{} is a loop of links; choose another path", path.display());
        let mut resolved = PathBuf::new();
        for part in path.components() {
            if part == Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            if let Ok(target) = resolved.read_link() {
                resolved.pop();
                resolved = resolve(&resolved.join(target), links_left - 1)?;
            }
        }
        Ok(resolved)
    }
    resolve(&std::path::absolute(path)?, MAX_LINKS)
}
