//! Edits to the dependencies of one `Cargo.toml`.

use anyhow::{Context, Result, ensure};
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike};

use crate::runtime::rust::RUNTIME_CRATE;

const DEPENDENCY_KINDS: [&str; 3] = ["dependencies", "dev-dependencies", "build-dependencies"];

/// Those of the package, of each target, and of the workspace.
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
pub(super) fn redirect(dependency: &mut Item, path: String) {
    if !dependency.is_table_like() {
        *dependency = InlineTable::new().into();
    }
    if let Some(keys) = dependency.as_table_like_mut().filter(|keys| !keys.contains_key("workspace")) {
        for key in ["version", "git", "branch", "tag", "rev", "registry"] {
            keys.remove(key);
        }
        keys.insert("path", path.into());
    }
}

pub(super) fn add_runtime(manifest: &mut DocumentMut, runtime_folder: &str) -> Result<()> {
    let dependencies = manifest["dependencies"].or_insert(Table::new().into());
    let dependencies = dependencies.as_table_like_mut().context("`dependencies` is not a table")?;
    for (name, dependency) in dependencies.iter() {
        let package = dependency.get("package").and_then(Item::as_str);
        let optional = dependency.get("optional").and_then(Item::as_bool);
        let is_renamed = name != RUNTIME_CRATE && package == Some(RUNTIME_CRATE);
        let is_optional = name == RUNTIME_CRATE && optional == Some(true);
        ensure!(
            !is_renamed && !is_optional,
            "probes need trace-runtime under that name and not optional; declare it so, or remove it"
        );
    }
    let carried = InlineTable::from_iter([("path", format!("{runtime_folder}{RUNTIME_CRATE}"))]);
    dependencies.entry(RUNTIME_CRATE).or_insert(carried.into());
    Ok(())
}
