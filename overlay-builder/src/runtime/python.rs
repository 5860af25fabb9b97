//! The `prefill_trace` package, as an on tree carries it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files::content::Content;
use crate::files::sources::Sources;

pub(super) const RUNTIME_FOLDER: &str = "prefill_trace/";
pub(super) const BOOT_FOLDER: &str = "prefill_trace/boot";
const HOW_TO_GET_IT: &str = "give --runtime the prefill_trace wheel of this version, or pip install that wheel and use its overlay-builder";

/// `a_file` is any instrumented one. By it, a container checks that the tree is mounted in the right place.
pub(crate) fn files(
    wheel: Option<&Path>,
    overlay: &str,
    phases: &BTreeSet<&str>,
    unfit: &BTreeSet<String>,
    a_file: &str,
) -> Result<BTreeMap<String, Content>> {
    let mut files = match wheel {
        Some(wheel) => from_wheel(wheel)
            .with_context(|| format!("cannot read {} as a wheel; {HOW_TO_GET_IT}", wheel.display()))?,
        None => installed()?,
    };
    let version = format!("__version__ = \"{}\"", env!("CARGO_PKG_VERSION"));
    let package = files.get("prefill_trace/__init__.py").map(|file| String::from_utf8_lossy(&file.bytes));
    let is_ours = package.is_some_and(|package| package.contains(&version))
        && files.contains_key("prefill_trace/_native.abi3.so");
    ensure!(
        is_ours,
        "the Python runtime is not prefill_trace {}; {HOW_TO_GET_IT}",
        env!("CARGO_PKG_VERSION")
    );
    let declaration =
        serde_json::json!({ overlay: phases, "unfit": unfit, "mounted": [overlay, a_file] }).to_string();
    files.insert(format!("{RUNTIME_FOLDER}probes.json"), Content::generated(declaration + "\n"));
    Ok(files)
}

fn from_wheel(wheel: &Path) -> Result<BTreeMap<String, Content>> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(wheel)?)?;
    let mut files = BTreeMap::new();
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

fn installed() -> Result<BTreeMap<String, Content>> {
    let has_runtime = |site: &PathBuf| site.join(RUNTIME_FOLDER).join("__init__.py").is_file();
    let site = site_folders()?.into_iter().find(has_runtime).with_context(|| {
        format!("a Python on tree carries the runtime, and none was found; {HOW_TO_GET_IT}")
    })?;
    let site = Sources::new(&[site])?;
    let mut files = BTreeMap::new();
    for path in site.files_under(RUNTIME_FOLDER)? {
        let bytes = site.read(&path)?.bytes;
        files.insert(path, Content::generated(bytes));
    }
    Ok(files)
}

/// pip puts this program in `<prefix>/bin`, and the package under `<prefix>/lib`, or with
/// `--target` in `<prefix>` itself.
fn site_folders() -> Result<Vec<PathBuf>> {
    let program = std::env::current_exe()?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let mut sites = Vec::new();
    for lib in ["lib", "lib64"] {
        let Ok(pythons) = prefix.join(lib).read_dir() else { continue };
        for python in pythons.flatten() {
            sites.push(python.path().join("site-packages"));
            sites.push(python.path().join("dist-packages"));
        }
    }
    sites.sort();
    sites.push(prefix.into());
    Ok(sites)
}

/// `boot_folder` is quoted for a shell.
pub(crate) fn usage(boot_folder: &str) -> String {
    format!(
        "Run the engine with it, and without touching the installed package:\n\n  \
         PREFILL_TRACE=1 PYTHONPATH={}${{PYTHONPATH:+:$PYTHONPATH}} python ...\n\n\
         Then: prefill-trace report prefill-traces\n",
        boot_folder
    )
}
