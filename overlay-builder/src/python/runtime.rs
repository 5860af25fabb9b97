//! The `prefill_trace` package, as an on tree carries it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::sources::{Content, Sources};

pub(crate) const RUNTIME_FOLDER: &str = "prefill_trace/";
pub(crate) const BOOT_FOLDER: &str = "prefill_trace/boot";
const GET_ONE: &str = "give --runtime the prefill_trace wheel of this version, or pip install that wheel and use its overlay-builder";

pub(crate) fn runtime(
    wheel: Option<&Path>,
    overlay: &str,
    phases: &BTreeSet<&str>,
) -> Result<BTreeMap<String, Content>> {
    let mut files = match wheel {
        Some(wheel) => from_wheel(wheel)
            .with_context(|| format!("cannot read {} as a wheel; {GET_ONE}", wheel.display()))?,
        None => installed()?,
    };
    let version = format!("__version__ = \"{}\"", env!("CARGO_PKG_VERSION"));
    let package = files.get("prefill_trace/__init__.py").map(|file| String::from_utf8_lossy(&file.bytes));
    let is_ours = package.is_some_and(|package| package.contains(&version))
        && files.contains_key("prefill_trace/_native.abi3.so");
    ensure!(is_ours, "the Python runtime is not prefill_trace {}; {GET_ONE}", env!("CARGO_PKG_VERSION"));
    let declaration = serde_json::json!({ overlay: phases }).to_string();
    files.insert(format!("{RUNTIME_FOLDER}probes.json"), Content::generated(declaration + "\n"));
    Ok(files)
}

fn from_wheel(wheel: &Path) -> Result<BTreeMap<String, Content>> {
    let (mut archive, mut files) = (zip::ZipArchive::new(std::fs::File::open(wheel)?)?, BTreeMap::new());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = entry.name()?.into_owned();
        if entry.is_file() && name.starts_with(RUNTIME_FOLDER) && !name.split('/').any(|part| part == "..") {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            files.insert(name, Content::generated(bytes));
        }
    }
    Ok(files)
}

/// pip puts this program in `<prefix>/bin`, and the package under `<prefix>/lib`, or with
/// `--target` in `<prefix>` itself.
fn installed() -> Result<BTreeMap<String, Content>> {
    let program = std::env::current_exe()?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let pythons = ["lib", "lib64"]
        .into_iter()
        .flat_map(|lib| prefix.join(lib).read_dir().into_iter().flatten().flatten());
    let mut sites: Vec<PathBuf> = pythons
        .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.path().join(site)))
        .collect();
    sites.sort();
    let site = sites
        .into_iter()
        .chain([prefix.into()])
        .find(|site| site.join(RUNTIME_FOLDER).join("__init__.py").is_file());
    let site =
        Sources::new(&[site.with_context(|| {
            format!("a Python on tree carries the runtime, and none was found; {GET_ONE}")
        })?])?;
    let read = |path: String| site.read(&path).map(|file| (path, Content::generated(file.bytes)));
    site.files_under(RUNTIME_FOLDER)?.into_iter().map(read).collect()
}

pub(crate) fn usage(in_tree: &dyn Fn(&str) -> String) -> String {
    format!(
        "Run the engine with it, and without touching the installed package:\n\n  \
         PREFILL_TRACE=1 PYTHONPATH={}${{PYTHONPATH:+:$PYTHONPATH}} python ...\n\n\
         Then: prefill-trace report prefill-traces\n",
        in_tree(BOOT_FOLDER)
    )
}
