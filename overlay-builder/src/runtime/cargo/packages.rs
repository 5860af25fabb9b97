//! Which files and crates a Rust tree holds, and which of their manifests must change.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, Item, TableLike};

use super::CARGO_TOML;
use super::dependencies::{add_runtime, dependency_tables, redirect};
use super::inherit::adopt_workspace;
use crate::files::content::Content;
use crate::files::links::resolve_links;
use crate::files::sources::Sources;
use crate::runtime::rust::{RUNTIME_FOLDER, is_carried};

/// The whole source; or, if that is only a folder of crates, those crates that hold these files.
pub(crate) fn package_files(sources: &Sources, files: &[&str]) -> Result<BTreeSet<String>> {
    if sources.locate(CARGO_TOML).is_some() {
        return sources.files_under("");
    }
    let tops: BTreeSet<_> = files.iter().filter_map(|file| Some(file.split_once('/')?.0)).collect();
    let mut paths = BTreeSet::new();
    for top in tops {
        paths.extend(sources.files_under(top)?);
    }
    Ok(paths)
}

pub(crate) fn whole_packages(sources: &Sources, touched: &[&str]) -> Result<BTreeMap<String, Content>> {
    let paths = package_files(sources, touched)?;
    let is_on_tree = paths.iter().any(|path| path.starts_with(RUNTIME_FOLDER));
    ensure!(!is_on_tree, "{} is already instrumented; give --source the original", sources.describe());
    paths.into_iter().map(|path| sources.read(&path).map(|file| (path, file))).collect()
}

struct CargoToml {
    text: String,
    document: DocumentMut,
}

impl CargoToml {
    fn package_name(&self) -> Option<&str> {
        self.document.get("package")?.get("name")?.as_str()
    }

    fn is_workspace(&self) -> bool {
        self.document.contains_key("workspace")
    }
}

pub(crate) struct Packages {
    /// By folder, which is empty or ends in `/`.
    manifests: BTreeMap<String, CargoToml>,
}

impl Packages {
    /// Refuses files among which there is no crate named `expected`.
    pub(crate) fn read(files: &BTreeMap<String, Content>, expected: &str) -> Result<Self> {
        let mut manifests = BTreeMap::new();
        for (path, file) in files {
            let Some(folder) =
                path.strip_suffix(CARGO_TOML).filter(|folder| folder.is_empty() || folder.ends_with('/'))
            else {
                continue;
            };
            let text = String::from_utf8_lossy(&file.bytes).into_owned();
            match text.parse() {
                Ok(document) => {
                    manifests.insert(folder.to_owned(), CargoToml { text, document });
                }
                Err(error) if folder.is_empty() => bail!("{path} does not parse; fix it: {error}"),
                // Deeper down it may be a template, or a test's bad example.
                Err(_) => {}
            }
        }
        let names: Vec<_> = manifests.values().filter_map(CargoToml::package_name).collect();
        ensure!(
            names.iter().any(|name| name.replace('_', "-") == expected.replace('_', "-")),
            "the recipe is for the crate {expected}, but the source has {}; give --source that crate or its workspace",
            if names.is_empty() { format!("no {CARGO_TOML} with a [package]") } else { names.join(", ") }
        );
        Ok(Self { manifests })
    }

    /// The folders of the packages that these files belong to.
    fn owners(&self, files: &[&str]) -> Result<BTreeSet<&str>> {
        let owner = |file: &&str| {
            let packages = self.manifests.iter().filter(|(_, manifest)| manifest.package_name().is_some());
            let folder = packages.map(|(folder, _)| folder.as_str()).rfind(|folder| file.starts_with(folder));
            folder.with_context(|| format!("{file} belongs to no Cargo package; leave it out of the recipe"))
        };
        files.iter().map(owner).collect()
    }

    /// The crates to patch, by name. Leaving a published sibling out would put two copies of it
    /// in the engine.
    pub(crate) fn patchable(&self, touched: &[&str]) -> Result<BTreeMap<String, String>> {
        let owners = self.owners(touched)?;
        let is_workspace = self.manifests.get("").is_some_and(CargoToml::is_workspace);
        let mut crates = BTreeMap::new();
        for (folder, manifest) in &self.manifests {
            let Some(name) = manifest.package_name().filter(|name| !is_carried(name)) else { continue };
            let is_published =
                manifest.document["package"].get("publish").and_then(Item::as_bool) != Some(false);
            if owners.contains(folder.as_str())
                || (is_workspace && is_published && !crates.contains_key(name))
            {
                crates.insert(name.to_owned(), folder.clone());
            }
        }
        Ok(crates)
    }

    /// The new text of each manifest that must change.
    pub(crate) fn depending_on_runtime(
        &self,
        sources: &Sources,
        touched: &[&str],
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let owners = self.owners(touched)?;
        let mut changed = BTreeMap::new();
        for (folder, original) in &self.manifests {
            let path = format!("{folder}{CARGO_TOML}");
            let on_disk =
                sources.locate(&path).with_context(|| format!("{path} is missing"))?.with_file_name("");
            let runtime_folder = "../".repeat(folder.matches('/').count()) + RUNTIME_FOLDER;
            let mut document = original.document.clone();
            if !self.holds_workspace_of(folder) {
                adopt_workspace(&mut document, &on_disk).with_context(|| format!("in {path}"))?;
            }
            for (name, dependency) in
                dependency_tables(&mut document).into_iter().flat_map(TableLike::iter_mut)
            {
                let package = dependency.get("package").and_then(Item::as_str).unwrap_or(&name).to_owned();
                if is_carried(&package) {
                    redirect(dependency, format!("{runtime_folder}{package}"));
                } else if let Some(path) =
                    dependency.as_table_like_mut().and_then(|keys| keys.get_mut("path"))
                {
                    self.keep_reachable(path, folder, &on_disk)?;
                }
            }
            if owners.contains(folder.as_str()) {
                add_runtime(&mut document, &runtime_folder).with_context(|| format!("in {path}"))?;
            }
            if folder.is_empty()
                && let Some(workspace) = document.get_mut("workspace")
            {
                exclude_runtime(workspace)?;
            }
            let text = document.to_string();
            if text != original.document.to_string() {
                changed.insert(path, in_style_of(&original.text, &text).into_bytes());
            }
        }
        Ok(changed)
    }

    fn holds_workspace_of(&self, folder: &str) -> bool {
        self.manifests.iter().any(|(above, manifest)| folder.starts_with(above) && manifest.is_workspace())
    }

    /// Makes a dependency's path absolute if the tree does not hold that crate, so that it is used where it is.
    fn keep_reachable(&self, path: &mut Item, folder: &str, on_disk: &Path) -> Result<()> {
        let Some(relative) = path.as_str().filter(|path| !path.starts_with('/')) else { return Ok(()) };
        // From a folder of crates, only those with probes were copied.
        let is_folder_of_crates = !self.manifests.contains_key("");
        let name = Path::new(relative).file_name().unwrap_or_default();
        let was_copied = self.manifests.keys().any(|held| Path::new(held).file_name() == Some(name));
        let is_missing_sibling = is_folder_of_crates && relative.starts_with("..") && !was_copied;
        if leaves_tree(folder, relative) || is_missing_sibling {
            *path = resolve_links(&on_disk.join(relative))?.to_string_lossy().as_ref().into();
        }
        Ok(())
    }
}

/// Whether a relative path, followed from `folder`, ever goes above the tree's root.
fn leaves_tree(folder: &str, relative: &str) -> bool {
    let mut depth = folder.matches('/').count();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." if depth == 0 => return true,
            ".." => depth -= 1,
            _ => depth += 1,
        }
    }
    false
}

/// Keeps the carried crates from becoming members of the engine's workspace.
fn exclude_runtime(workspace: &mut Item) -> Result<()> {
    let excluded = workspace["exclude"].or_insert(Array::new().into());
    let excluded = excluded.as_array_mut().context("`workspace.exclude` is not a list")?;
    excluded.push(RUNTIME_FOLDER.trim_end_matches('/'));
    Ok(())
}

/// Restores the original's byte order mark and line endings, which toml_edit drops.
fn in_style_of(original: &str, edited: &str) -> String {
    let bom = if original.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let edited = edited.trim_start_matches('\u{feff}');
    if original.contains("\r\n") {
        format!("{bom}{}", edited.replace("\r\n", "\n").replace('\n', "\r\n"))
    } else {
        format!("{bom}{edited}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leaves_the_tree_if_any_part_of_it_does() {
        assert!(!leaves_tree("crates/a/", "../../shared"));
        assert!(leaves_tree("crates/a/", "./../../../tree/shared"));
        assert!(leaves_tree("", "a/../../b"));
    }

    #[test]
    fn an_edited_manifest_keeps_its_mark_and_line_endings() {
        assert_eq!(in_style_of("\u{feff}a\r\n", "a\r\nb\n"), "\u{feff}a\r\nb\r\n");
        assert_eq!(in_style_of("a\n", "a\nb\n"), "a\nb\n");
    }
}
