//! Finds the Python package that a command would import, by asking the Python that it would run.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Found, Launch, ask};

/// Imports nothing of the package. Its answer is the last line, since a `sitecustomize` may print.
const LOCATE: &str = "
import sys
if sys.path[0] == '': del sys.path[0]
import importlib.util, json, os
if not getattr(sys.flags, 'safe_path', False): sys.path.insert(0, sys.argv[2])
spec = importlib.util.find_spec(sys.argv[1])
places = list(spec.submodule_search_locations or [spec.origin]) if spec else []
print()
print(json.dumps(['Python ' + sys.version.split()[0], [os.path.dirname(os.path.abspath(p)) for p in places]]))
";

pub(super) fn find(launch: &Launch, package: &str) -> Result<Found> {
    let program = on_path(launch, launch.words[0].as_ref());
    let python = interpreter(&program);
    let first_folder = first_import_folder(&launch.words[1..]).unwrap_or_else(|| program.with_file_name(""));
    let top_level = package.split('.').next().unwrap_or(package).replace('-', "_");
    let words = [python.clone(), "-c".into(), LOCATE.into(), top_level.into(), first_folder.into()];
    let answer = ask(&mut launch.untraced(&words)).context("cannot ask Python where the package is")?;
    let (toolchain, mut folders): (_, Vec<PathBuf>) =
        serde_json::from_str(answer.lines().last().unwrap_or_default())?;
    ensure!(
        !folders.is_empty(),
        "{} cannot import {package}; install it there, or start the command with the Python that has it",
        python.display()
    );
    // Python takes the first folder that has a file, and the builder the last.
    folders.reverse();
    let above =
        folders.iter().filter_map(|folder| Some(folder.parent().filter(|_| folder.ends_with("src"))?.into()));
    let above: Vec<_> = above.collect();
    Ok(Found {
        sources: [folders, above].into_iter().filter(|folders| !folders.is_empty()).collect(),
        toolchain,
    })
}

fn on_path(launch: &Launch, program: &Path) -> PathBuf {
    let path = launch.config.get("PATH").filter(|_| program.components().count() == 1).unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file());
    found.unwrap_or(program.into())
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
    // For a long path, pip writes a second line that starts with '''exec'.
    let mut lines = start.lines();
    let (shebang, exec) = (
        lines.next().and_then(|line| line.strip_prefix("#!")),
        lines.next().and_then(|line| line.strip_prefix("'''exec'")),
    );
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
