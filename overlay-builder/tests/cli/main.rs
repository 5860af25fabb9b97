//! The `overlay-builder` command, as users run it. What Python's on trees do when they run is
//! tested from Python.

mod authoring;
mod proof;
mod python_edits;
mod refusals;
mod round_trip;
mod rust_engines;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const ENGINE: &str = "def step(batch):
    size = len(batch)
    scores = ops.score(batch)
    best = ops.top_k(scores)
    return best

class Indexer:
    def forward(self, x):
        return step(x)
";

const PROBE: &str = "[[probe]]\nfile = \"engine/core.py\"\nfunction = \"step\"\n";
const BUILD: &str = "build --recipe recipe.toml --source src --runtime runtime.whl --out out";

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

/// A folder with a source in `src`, a `recipe.toml`, and a wheel that has only the right names.
struct Bench(TempDir);

impl Bench {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn python(code: impl AsRef<[u8]>, entries: &str) -> Self {
        let bench = Self::empty();
        bench.write("src/engine/core.py", code).write("src/engine/other.py", "x = 1\n").recipe(entries);
        let mut wheel = zip::ZipWriter::new(std::fs::File::create(bench.path("runtime.whl")).unwrap());
        for name in
            ["prefill_trace/__init__.py", "prefill_trace/_native.abi3.so", "x.data/scripts/prefill-trace"]
        {
            wheel.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            let text = concat!("__version__ = \"", env!("CARGO_PKG_VERSION"), "\"");
            std::io::Write::write_all(&mut wheel, text.as_bytes()).unwrap();
        }
        wheel.finish().unwrap();
        bench
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
        self
    }

    fn recipe(&self, entries: &str) -> &Self {
        self.write("recipe.toml", format!("name = \"test\"\npackage = \"engine\"\n{entries}"))
    }

    fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    fn manifest(&self, out: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(&format!("{out}/overlay.json"))).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_overlay-builder"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command
    }

    fn run(&self, arguments: &str) -> Ran {
        finish(&mut self.command(arguments))
    }

    #[track_caller]
    fn succeed(&self, arguments: &str) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    #[track_caller]
    fn build_on(&self) -> String {
        self.succeed(&format!("{BUILD} --on"))
    }

    /// The command must exit with 2, say each of these things, and change nothing.
    #[track_caller]
    fn refuse(&self, arguments: &str, messages: &[&str]) {
        let before = contents(self.0.path());
        let ran = self.run(arguments);
        assert!(
            ran.code == 2 && messages.iter().all(|part| ran.stderr.contains(part)),
            "{messages:?}: {}",
            ran.stderr
        );
        assert!(contents(self.0.path()) == before);
    }
}

fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ran { code: output.status.code().unwrap_or_else(|| panic!("it crashed: {stderr}")), stdout, stderr }
}

/// Every path under a folder, with the bytes of those that are files.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter().map(Result::unwrap);
    entries
        .map(|entry| (entry.path().strip_prefix(folder).unwrap().into(), std::fs::read(entry.path()).ok()))
        .collect()
}
