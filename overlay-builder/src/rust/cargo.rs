//! The Cargo packages of a tree, and the changes that make them build with the carried runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike};

use super::inherit::adopt_workspace;
use super::runtime::{CRATES, RUNTIME_FOLDER};
use crate::sources::{Content, Sources, resolve_links};

pub(super) const MANIFEST: &str = "Cargo.toml";
const DEPENDENCY_KINDS: [&str; 3] = ["dependencies", "dev-dependencies", "build-dependencies"];

/// The whole source; or, if that is only a folder of crates, those crates that hold these files.
pub(crate) fn package_files(sources: &Sources, files: &[&str]) -> Result<BTreeSet<String>> {
    if sources.locate(MANIFEST).is_some() {
        return sources.files_under("");
    }
    let tops: BTreeSet<_> = files.iter().filter_map(|file| Some(file.split_once('/')?.0)).collect();
    tops.into_iter().try_fold(BTreeSet::new(), |all, top| Ok(&all | &sources.files_under(top)?))
}

pub(crate) fn whole_packages(sources: &Sources, touched: &[&str]) -> Result<BTreeMap<String, Content>> {
    let paths = package_files(sources, touched)?;
    let is_on_tree = paths.iter().any(|path| path.starts_with(RUNTIME_FOLDER));
    ensure!(!is_on_tree, "{} is already instrumented; give --source the original", sources.describe());
    paths.into_iter().map(|path| sources.read(&path).map(|file| (path, file))).collect()
}

/// Each manifest by its folder, which is empty or ends in `/`.
pub(crate) struct Packages(BTreeMap<String, (String, DocumentMut)>);

fn package_name(manifest: &DocumentMut) -> Option<&str> {
    manifest.get("package")?.get("name")?.as_str()
}

impl Packages {
    pub(crate) fn read(files: &BTreeMap<String, Content>, expected: &str) -> Result<Self> {
        let mut manifests = BTreeMap::new();
        for (path, file) in files {
            let Some(folder) =
                path.strip_suffix(MANIFEST).filter(|folder| folder.is_empty() || folder.ends_with('/'))
            else {
                continue;
            };
            let text = String::from_utf8_lossy(&file.bytes).into_owned();
            match text.parse() {
                Ok(manifest) => _ = manifests.insert(folder.to_owned(), (text, manifest)),
                Err(error) if folder.is_empty() => bail!("{path} does not parse; fix it: {error}"),
                // Deeper down it may be a template, or a test's bad example.
                Err(_) => {}
            }
        }
        let names: Vec<_> = manifests.values().filter_map(|(_, manifest)| package_name(manifest)).collect();
        ensure!(
            names.iter().any(|name| name.replace('_', "-") == expected.replace('_', "-")),
            "the recipe is for the crate {expected}, but the source has {}; give --source that crate or its workspace",
            if names.is_empty() { format!("no {MANIFEST} with a [package]") } else { names.join(", ") }
        );
        Ok(Self(manifests))
    }

    fn owners(&self, files: &[&str]) -> Result<BTreeSet<&str>> {
        let owner = |file: &&str| {
            let packages = self.0.iter().filter(|(_, (_, manifest))| package_name(manifest).is_some());
            let folder = packages.map(|(folder, _)| folder.as_str()).rfind(|folder| file.starts_with(folder));
            folder.with_context(|| format!("{file} belongs to no Cargo package; leave it out of the recipe"))
        };
        files.iter().map(owner).collect()
    }

    /// The crates to patch, by name. Leaving a published sibling out would put two copies of it
    /// in the engine.
    pub(crate) fn patchable(&self, touched: &[&str]) -> Result<BTreeMap<String, String>> {
        let owners = self.owners(touched)?;
        let is_workspace = self.0.get("").is_some_and(|(_, root)| root.contains_key("workspace"));
        let mut crates = BTreeMap::new();
        for (folder, (_, manifest)) in &self.0 {
            let Some(name) = package_name(manifest).filter(|name| !CRATES.contains(name)) else { continue };
            let is_published = manifest["package"].get("publish").and_then(Item::as_bool) != Some(false);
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
        let (owners, mut changed) = (self.owners(touched)?, BTreeMap::new());
        for (folder, (text, original)) in &self.0 {
            let (path, mut manifest) = (format!("{folder}{MANIFEST}"), original.clone());
            let on_disk =
                sources.locate(&path).with_context(|| format!("{path} is missing"))?.with_file_name("");
            let has_root_here = self
                .0
                .iter()
                .any(|(above, (_, other))| folder.starts_with(above) && other.contains_key("workspace"));
            if !has_root_here {
                adopt_workspace(&mut manifest, &on_disk).with_context(|| format!("in {path}"))?;
            }
            let runtime_folder = "../".repeat(folder.matches('/').count()) + RUNTIME_FOLDER;
            for (name, dependency) in
                dependency_tables(&mut manifest).into_iter().flat_map(TableLike::iter_mut)
            {
                let package = dependency.get("package").and_then(Item::as_str).unwrap_or(&name).to_owned();
                if CRATES.contains(&&*package) {
                    redirect(dependency, format!("{runtime_folder}{package}"));
                } else if let Some(path) =
                    dependency.as_table_like_mut().and_then(|keys| keys.get_mut("path"))
                {
                    self.keep_reachable(path, folder, &on_disk)?;
                }
            }
            if owners.contains(folder.as_str()) {
                add_runtime(&mut manifest, &runtime_folder).with_context(|| format!("in {path}"))?;
            }
            if let Some(workspace) = manifest.get_mut("workspace").filter(|_| folder.is_empty()) {
                let excluded = workspace["exclude"].or_insert(Array::new().into()).as_array_mut();
                excluded
                    .context("`workspace.exclude` is not a list")?
                    .push(RUNTIME_FOLDER.trim_end_matches('/'));
            }
            if manifest.to_string() != original.to_string() {
                changed.insert(path, in_style_of(text, &manifest.to_string()).into_bytes());
            }
        }
        Ok(changed)
    }

    /// A crate that the tree does not hold is used where it is.
    fn keep_reachable(&self, path: &mut Item, folder: &str, on_disk: &Path) -> Result<()> {
        let Some(relative) = path.as_str().filter(|path| !path.starts_with('/')) else { return Ok(()) };
        let mut depth = Some(folder.matches('/').count());
        for part in relative.split('/').filter(|part| !["", "."].contains(part)) {
            depth = depth.and_then(|depth| if part == ".." { depth.checked_sub(1) } else { Some(depth + 1) });
        }
        let leaves_copied_crates = !self.0.contains_key("") && relative.starts_with("..") && {
            let name = Path::new(relative).file_name().unwrap_or_default();
            !self.0.keys().any(|held| Path::new(held).file_name() == Some(name))
        };
        if depth.is_none() || leaves_copied_crates {
            *path = resolve_links(&on_disk.join(relative))?.to_string_lossy().as_ref().into();
        }
        Ok(())
    }
}

/// toml_edit drops a BOM and writes line feeds.
fn in_style_of(original: &str, edited: &str) -> String {
    let bom = if original.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let edited = edited.trim_start_matches('\u{feff}');
    if original.contains("\r\n") {
        format!("{bom}{}", edited.replace("\r\n", "\n").replace('\n', "\r\n"))
    } else {
        format!("{bom}{edited}")
    }
}

pub(super) fn dependency_tables(manifest: &mut DocumentMut) -> Vec<&mut dyn TableLike> {
    fn collect<'a>(table: &'a mut dyn TableLike, key_above: &str, found: &mut Vec<&'a mut dyn TableLike>) {
        for (key, item) in table.iter_mut() {
            let Some(inner) = item.as_table_like_mut() else { continue };
            if DEPENDENCY_KINDS.contains(&key.get()) {
                found.push(inner);
            } else if ["target", "workspace"].contains(&key.get()) || key_above == "target" {
                collect(inner, key.get(), found);
            }
        }
    }
    let mut found = Vec::new();
    collect(manifest.as_table_mut(), "", &mut found);
    found
}

/// Points a dependency on the recorder at the carried copy, so that there is only one.
fn redirect(dependency: &mut Item, path: String) {
    if !dependency.is_table_like() {
        *dependency = InlineTable::new().into();
    }
    if let Some(keys) = dependency.as_table_like_mut().filter(|keys| !keys.contains_key("workspace")) {
        ["version", "git", "branch", "tag", "rev", "registry"].iter().for_each(|key| _ = keys.remove(key));
        keys.insert("path", path.into());
    }
}

fn add_runtime(manifest: &mut DocumentMut, runtime_folder: &str) -> Result<()> {
    let dependencies = manifest["dependencies"].or_insert(Table::new().into());
    let dependencies = dependencies.as_table_like_mut().context("`dependencies` is not a table")?;
    for (name, dependency) in dependencies.iter() {
        let is_renamed =
            name != CRATES[0] && dependency.get("package").and_then(Item::as_str) == Some(CRATES[0]);
        let is_optional =
            name == CRATES[0] && dependency.get("optional").and_then(Item::as_bool) == Some(true);
        ensure!(
            !is_renamed && !is_optional,
            "probes need trace-runtime under that name and not optional; declare it so, or remove it"
        );
    }
    let carried = InlineTable::from_iter([("path", format!("{runtime_folder}{}", CRATES[0]))]);
    dependencies.entry(CRATES[0]).or_insert(carried.into());
    Ok(())
}
