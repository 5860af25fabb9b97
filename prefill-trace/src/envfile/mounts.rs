//! The user's mounts and ours, merged so that each target appears once.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use overlay_builder::Overlay;
use serde::Serialize;

use super::variables::path_text;

/// Has the container's Python check that the mounts are over the package that it imports.
const TARGET_CHECK: &str = "prefill_trace_target.pth";

#[derive(Serialize)]
pub(crate) struct Mount {
    pub(crate) source: String,
    pub(super) target: String,
    pub(crate) read_only: bool,
}

impl Mount {
    /// Whether it is a folder of ours in the host's memory.
    pub(super) fn is_lost_at_reboot(&self) -> bool {
        !self.read_only
            && ["/dev/shm", "/run"].iter().any(|memory| Path::new(&self.source).starts_with(memory))
    }
}

/// By target, so that a folder is mounted before what goes inside it.
pub(crate) struct Mounts(BTreeMap<PathBuf, Mount>);

/// A path in the container, where links cannot be looked at.
fn normalized(target: &Path) -> Result<PathBuf> {
    let is_plain = target.is_absolute() && target.components().all(|part| part != Component::ParentDir);
    ensure!(is_plain, "the mount target {} must be an absolute path with no `..`", target.display());
    Ok(target.components().collect())
}

impl Mounts {
    pub(super) fn parse(overlays: &str) -> Result<Self> {
        let mut mounts = Self(BTreeMap::new());
        for pair in overlays.split_whitespace() {
            let paths = pair.split_once('=').filter(|(source, _)| !source.is_empty());
            let (source, target) = paths.with_context(|| {
                format!("OVERLAYS has {pair:?}; write source=target, with spaces between mounts")
            })?;
            mounts.insert(source.as_ref(), target.as_ref(), true)?;
        }
        Ok(mounts)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.0.values()
    }

    fn insert(&mut self, source: &Path, target: &Path, read_only: bool) -> Result<()> {
        let source: PathBuf = std::path::absolute(source)?.components().collect();
        let target = normalized(target)?;
        let mount = Mount { source: path_text(&source)?, target: path_text(&target)?, read_only };
        self.0.insert(target, mount);
        Ok(())
    }

    /// The host's file that the user's mounts show at `target`, by a mount of it or of a folder above it.
    fn shown_at(&self, target: &Path) -> Option<PathBuf> {
        let (above, mount) = target.ancestors().find_map(|above| Some((above, self.0.get(above)?)))?;
        Some(Path::new(&mount.source).join(target.strip_prefix(above).ok()?).components().collect())
    }

    /// `root` holds the package in the container, and `site` is where its runtime goes if not there.
    pub(super) fn add_overlay(&mut self, overlay: &Overlay, root: &str, site: Option<&str>) -> Result<()> {
        let root = normalized(root.as_ref()).context("PREFILL_TRACE_TARGET cannot be used")?;
        for (path, _) in overlay.bases() {
            let target = root.join(path);
            if let Some(theirs) = self.shown_at(&target) {
                let bytes = std::fs::read(&theirs)
                    .with_context(|| format!("OVERLAYS mounts {}, which cannot be read", theirs.display()))?;
                ensure!(
                    overlay.was_built_from(path, &bytes),
                    "OVERLAYS mounts {} at {}, and the overlay was built from another file, so that patch would vanish; \
                     build the overlay with a last --source that has it as {path}",
                    theirs.display(),
                    target.display()
                );
            }
            self.insert(&overlay.folder().join(path), &target, true)?;
        }
        let site = site.map_or(Ok(root), |site| normalized(site.as_ref()));
        let site = site.context("PREFILL_TRACE_SITE cannot be used")?;
        let runtime = site.join(overlay.runtime_folder());
        if let Some(taken) = self.0.keys().find(|target| target.starts_with(&runtime)) {
            bail!("OVERLAYS mounts {}, where the overlay's runtime goes; remove that mount", taken.display());
        }
        // Python reads such a file only in its own folders of packages. Release one's trees have none.
        let check = overlay.entry_point().join(TARGET_CHECK);
        if (site.ends_with("site-packages") || site.ends_with("dist-packages")) && check.is_file() {
            self.insert(&check, &site.join(TARGET_CHECK), true)?;
        }
        self.insert(&overlay.folder().join(overlay.runtime_folder()), &runtime, true)
    }

    /// It has the same path on the host and in the container, which is returned.
    pub(super) fn add_writable(&mut self, variable: &str, dir: &str) -> Result<String> {
        let dir =
            normalized(&std::path::absolute(dir)?).with_context(|| format!("{variable} cannot be used"))?;
        ensure!(
            self.0.get(&dir).is_none_or(|mount| !mount.read_only),
            "{} is already a read-only mount; choose another {variable}",
            dir.display()
        );
        self.insert(&dir, &dir, false)?;
        path_text(&dir)
    }
}
