//! The recorder's source, as an on tree carries it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use crate::files::content::Content;

pub(super) const RUNTIME_FOLDER: &str = ".prefill-trace/";
pub(super) const CONFIG: &str = ".prefill-trace/patch.toml";
pub(super) const RUNTIME_CRATE: &str = "trace-runtime";

/// The file in the runtime's `src` that holds an overlay's hash and probes. This is a macro, since
/// `include_str!` cannot take a constant.
macro_rules! built_in_path {
    () => {
        "format/built_in.rs"
    };
}

/// If that file moves, this stops the build. Otherwise overlays would silently lose their hash.
const BUILT_IN_SOURCE: &str = include_str!(concat!("../../embedded/runtime/", built_in_path!()));

struct CarriedCrate {
    name: &'static str,
    manifest: &'static str,
    source: Dir<'static>,
}

static CARRIED_CRATES: [CarriedCrate; 2] = [
    CarriedCrate {
        name: RUNTIME_CRATE,
        manifest: include_str!("../../embedded/runtime.toml"),
        source: include_dir!("$CARGO_MANIFEST_DIR/embedded/runtime"),
    },
    CarriedCrate {
        name: "trace-macros",
        manifest: include_str!("../../embedded/macros.toml"),
        source: include_dir!("$CARGO_MANIFEST_DIR/embedded/macros"),
    },
];

pub(super) fn is_carried(crate_name: &str) -> bool {
    CARRIED_CRATES.iter().any(|carried| carried.name == crate_name)
}

/// `crates` has the folder of each of the engine's crates that the tree patches, by name.
pub(crate) fn files(
    overlay: &str,
    phases: &BTreeSet<&str>,
    unfit: &BTreeSet<String>,
    crates: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Content>> {
    let mut files = BTreeMap::new();
    for carried in &CARRIED_CRATES {
        let folder = format!("{RUNTIME_FOLDER}{}", carried.name);
        // A lock file cannot hold two path packages of one name and version.
        let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"));
        let manifest = carried.manifest.replacen(version, &format!("{version}+overlay"), 1);
        files.insert(format!("{folder}/Cargo.toml"), Content::generated(manifest));
        add_sources(&mut files, &folder, &carried.source);
    }
    let built_in_file = format!("{RUNTIME_FOLDER}{RUNTIME_CRATE}/src/{}", built_in_path!());
    files.insert(built_in_file, Content::generated(built_in(overlay, phases, unfit)?));
    files.insert(CONFIG.into(), Content::generated(config(crates)));
    Ok(files)
}

fn add_sources(files: &mut BTreeMap<String, Content>, crate_folder: &str, source: &Dir) {
    for file in source.files() {
        files.insert(
            format!("{crate_folder}/src/{}", file.path().display()),
            Content::generated(file.contents()),
        );
    }
    for folder in source.dirs() {
        add_sources(files, crate_folder, folder);
    }
}

/// The runtime's own declaration, with the overlay's hash and probes as its value.
fn built_in(overlay: &str, phases: &BTreeSet<&str>, unfit: &BTreeSet<String>) -> Result<String> {
    let declaration = BUILT_IN_SOURCE.lines().find_map(|line| line.strip_suffix(" = None;"));
    let declaration =
        declaration.context("the runtime has no constant for the overlay hash; report this as a bug")?;
    let phases = Vec::from_iter(phases);
    let unfit = Vec::from_iter(unfit);
    Ok(format!("{declaration} = Some(({overlay:?}, &{phases:#?}, &{unfit:#?}));\n"))
}

/// Cargo takes these paths as relative to the folder above the file's own, which is the tree.
fn config(crates: &BTreeMap<String, String>) -> String {
    let patch = |(name, folder): (&String, &String)| {
        format!("{name} = {{ path = {} }}\n", toml::Value::from(format!("./{folder}")))
    };
    format!(
        "# For `cargo --config`. If the engine comes from git, use its URL in place of crates-io.\n\n\
         # Crates outside this tree that use the recorder get this copy, so that there is one.\n\
         paths = [\"{RUNTIME_FOLDER}trace-runtime\"]\n\n\
         [patch.crates-io]\n{}",
        crates.iter().map(patch).collect::<String>()
    )
}

/// `config` is quoted for a shell.
pub(crate) fn usage(config: &str) -> String {
    format!(
        "Build and run your program with it as a [patch]:\n\n  \
         PREFILL_TRACE=1 cargo --config {} run --release\n\n\
         Cargo rewrites Cargo.lock for any patch, so restore that afterwards. If it warns that the patch was\n\
         not used, the versions differ and nothing is traced. A program that is in the tree runs from there.\n\
         Then: prefill-trace report prefill-traces\n",
        config
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_replaces_a_file_of_the_runtime() {
        assert!(CARRIED_CRATES[0].source.contains(built_in_path!()));
        let files = files("c0ffee", &BTreeSet::from(["mlp"]), &BTreeSet::new(), &BTreeMap::new()).unwrap();
        let file = &files[concat!(".prefill-trace/trace-runtime/src/", built_in_path!())];
        let text = std::str::from_utf8(&file.bytes).unwrap();
        assert!(text.ends_with(" = Some((\"c0ffee\", &[\n    \"mlp\",\n], &[]));\n"));
    }
}
