//! Finds the Python package that a command would import, by asking the Python that it would run.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::child::stdout_of;
use super::{Launch, PackageSource};

/// Imports nothing of the package. Its answer is the last line, since a `sitecustomize` may print.
const LOCATE: &str = "
import sys
if sys.path[0] == '': del sys.path[0]
import importlib.util, json, os
if not getattr(sys.flags, 'safe_path', False): sys.path.insert(0, sys.argv[2])
spec = importlib.util.find_spec(sys.argv[1])
locations = list(spec.submodule_search_locations or [spec.origin]) if spec else []
print()
print(json.dumps(['Python ' + sys.version.split()[0], [os.path.dirname(os.path.abspath(p)) for p in locations]]))
";

pub(super) fn find(launch: &Launch, package: &str) -> Result<PackageSource> {
    let name = Path::new(&launch.words[0]);
    let program = on_path(launch, name).unwrap_or(name.into());
    let python = interpreter(&program);
    let first_folder = first_import_folder(&launch.words[1..]).unwrap_or_else(|| program.with_file_name(""));
    let top_level = package.split('.').next().unwrap_or(package).replace('-', "_");
    let words = [python.clone(), "-c".into(), LOCATE.into(), top_level.into(), first_folder.into()];
    let answer = stdout_of(&mut launch.untraced(&words)).context("cannot ask Python where the package is")?;
    let (toolchain, mut folders): (_, Vec<PathBuf>) =
        serde_json::from_str(answer.lines().last().unwrap_or_default())?;
    ensure!(
        !folders.is_empty(),
        "{} cannot import {package}; install it there, or start the command with the Python that has it",
        python.display()
    );
    // Python takes the first folder that has a file, and the builder the last.
    folders.reverse();
    // In a `src` layout, a recipe's paths may start at the project's root.
    let src_folders = folders.iter().filter(|folder| folder.ends_with("src"));
    let project_roots: Vec<_> = src_folders.filter_map(|folder| folder.parent()).map(PathBuf::from).collect();
    let mut sources = vec![folders];
    if !project_roots.is_empty() {
        sources.push(project_roots);
    }
    Ok(PackageSource { sources, toolchain })
}

/// The file that a bare name starts. A name with a `/` is not looked up.
pub(super) fn on_path(launch: &Launch, name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return None;
    }
    let path = launch.config.get("PATH")?;
    // `which` would expand a `~`, and starting the command does not.
    let folders = std::env::split_paths(&path).filter(|folder| !folder.starts_with("~"));
    which::which_in_global(name, std::env::join_paths(folders).ok()).ok()?.next()
}

fn is_python(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
}

/// The program itself, or the Python in its first lines, which is where pip puts that of `vllm` and
/// `torchrun`. For any other wrapper, such as a shell script, it is the one on `PATH`.
fn interpreter(program: &Path) -> OsString {
    if is_python(program) {
        return program.into();
    }
    let mut start = Vec::new();
    let _ = std::fs::File::open(program).and_then(|file| file.take(4096).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let mut lines = start.lines();
    let shebang = lines.next().and_then(|line| line.strip_prefix("#!"));
    // For a long path, pip writes a second line that starts with '''exec'.
    let exec = lines.next().and_then(|line| line.strip_prefix("'''exec'"));
    let mut words = [shebang, exec].into_iter().flatten().filter_map(shlex::split).flatten();
    words.find(|word| is_python(word.as_ref())).unwrap_or("python3".into()).into()
}

/// What Python puts first on `sys.path`: a script's folder, or for `-m` and `-c` the current one.
fn first_import_folder(arguments: &[OsString]) -> Option<PathBuf> {
    arguments.iter().map(Path::new).find_map(|argument| match argument.to_str() {
        Some("-m" | "-c") => std::env::current_dir().ok(),
        Some(name) if name.ends_with(".py") => Some(argument.canonicalize().ok()?.with_file_name("")),
        _ => None,
    })
}
