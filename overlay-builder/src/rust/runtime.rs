//! The recorder's source, as an on tree carries it.

use std::collections::{BTreeMap, BTreeSet};

use include_dir::{Dir, DirEntry, include_dir};

use crate::sources::Content;

pub(crate) const RUNTIME_FOLDER: &str = ".prefill-trace/";
pub(super) const CRATES: [&str; 2] = ["trace-runtime", "trace-macros"];
pub(crate) const CONFIG: &str = ".prefill-trace/patch.toml";

static SOURCES: [(&str, Dir); 2] = [
    (include_str!("../../embedded/runtime.toml"), include_dir!("$CARGO_MANIFEST_DIR/embedded/runtime")),
    (include_str!("../../embedded/macros.toml"), include_dir!("$CARGO_MANIFEST_DIR/embedded/macros")),
];

pub(crate) fn runtime(
    overlay: &str,
    phases: &BTreeSet<&str>,
    crates: &BTreeMap<String, String>,
) -> BTreeMap<String, Content> {
    let mut files = BTreeMap::new();
    let mut add = |path: String, bytes: &[u8]| files.insert(path, Content::generated(bytes));
    for (name, (manifest, source)) in CRATES.iter().zip(&SOURCES) {
        // A lock file cannot hold two path packages of one name and version.
        let version = concat!("\nversion = \"", env!("CARGO_PKG_VERSION"));
        add(
            format!("{RUNTIME_FOLDER}{name}/Cargo.toml"),
            manifest.replacen(version, &format!("{version}+overlay"), 1).as_bytes(),
        );
        let mut entries: Vec<_> = source.entries().iter().collect();
        while let Some(entry) = entries.pop() {
            match entry {
                DirEntry::Dir(folder) => entries.extend(folder.entries()),
                DirEntry::File(file) => {
                    _ = add(format!("{RUNTIME_FOLDER}{name}/src/{}", file.path().display()), file.contents())
                }
            }
        }
    }
    let built_in = format!(
        "pub(super) const OVERLAY: Option<(&str, &[&str])> = Some(({overlay:?}, &{:#?}));\n",
        Vec::from_iter(phases)
    );
    add(format!("{RUNTIME_FOLDER}trace-runtime/src/format/built_in.rs"), built_in.as_bytes());
    add(CONFIG.into(), config(crates).as_bytes());
    files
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

pub(crate) fn usage(in_tree: &dyn Fn(&str) -> String) -> String {
    format!(
        "Build and run your program with it as a [patch]:\n\n  \
         PREFILL_TRACE=1 cargo --config {} run --release\n\n\
         Cargo rewrites Cargo.lock for any patch, so restore that afterwards. If it warns that the patch was\n\
         not used, the versions differ and nothing is traced. A program that is in the tree runs from there.\n\
         Then: prefill-trace report prefill-traces\n",
        in_tree(CONFIG)
    )
}
