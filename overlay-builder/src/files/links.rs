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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::resolve_links;

    #[test]
    fn a_link_is_followed_before_the_dots_after_it() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        symlink("missing/inner", root.join("link")).unwrap();
        assert_eq!(resolve_links(&root.join("link/../new")).unwrap(), root.join("missing/new"));
    }

    #[test]
    fn a_loop_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("link", &link).unwrap();
        assert!(resolve_links(&link).unwrap_err().to_string().contains("loop of links"));
    }
}
