//! The keys that a workspace member inherits, for a tree that does not hold its workspace.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::CARGO_TOML;
use super::dependencies::dependency_tables;
use crate::files::links::resolve_links;

/// Gives a member that was copied without its workspace a `[workspace]` of its own, with what it inherits.
pub(super) fn adopt_workspace(manifest: &mut DocumentMut, on_disk: &Path) -> Result<()> {
    let inherits = |item: &Item| item.get("workspace").and_then(Item::as_bool) == Some(true);
    let inherited_from = |table: &dyn TableLike| {
        table.iter().filter(|(_, item)| inherits(item)).map(|(key, _)| key.to_owned()).collect::<Vec<_>>()
    };
    let dependencies: Vec<_> =
        dependency_tables(manifest).into_iter().flat_map(|table| inherited_from(table)).collect();
    let keys = manifest.get("package").and_then(Item::as_table_like).map(inherited_from).unwrap_or_default();
    let has_lints = manifest.get("lints").is_some_and(inherits);
    if dependencies.is_empty() && keys.is_empty() && !has_lints {
        return Ok(());
    }
    let stated = manifest["package"].as_table_like_mut().and_then(|package| package.remove("workspace"));
    let (root_folder, root) = find_workspace(on_disk, stated.as_ref().and_then(Item::as_str))?;
    let mut workspace = Table::new();
    for (section, names) in [("package", keys), ("dependencies", dependencies)] {
        for name in names {
            let item = root.get(section).and_then(|section| section.get(&name));
            let mut item =
                item.with_context(|| format!("the workspace has no {section}.{name} to inherit"))?.clone();
            if let Some(path) = item.as_table_like_mut().and_then(|keys| keys.get_mut("path")) {
                let absolute = resolve_links(&root_folder.join(path.as_str().unwrap_or_default()))?;
                *path = absolute.to_string_lossy().as_ref().into();
            }
            let table = workspace[section].or_insert(Table::new().into());
            table[&name] = item.into_value().map_or(Item::None, Item::Value);
        }
    }
    for key in ["resolver", "lints"] {
        if let Some(Ok(value)) = root.get(key).cloned().map(Item::into_value) {
            workspace[key] = value.into();
        }
    }
    manifest["workspace"] = workspace.into();
    Ok(())
}

/// The folder and `[workspace]` table of the workspace that a member belongs to.
fn find_workspace(member: &Path, stated: Option<&str>) -> Result<(PathBuf, Item)> {
    let start = stated.map_or(member.into(), |root| member.join(root));
    let read = |folder: &Path| {
        let mut manifest: DocumentMut =
            std::fs::read_to_string(folder.join(CARGO_TOML)).ok()?.parse().ok()?;
        Some((folder.to_owned(), manifest.remove("workspace")?))
    };
    start
        .ancestors()
        .find_map(read)
        .context("it inherits keys, but no workspace is above it; give --source the workspace's root")
}
