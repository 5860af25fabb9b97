//! Runs part of a test as an engine in a process of its own, since the global recorder, the
//! environment, the driver and exit all belong to a process.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{DoubleFolder, Trace};

/// Set in the child, which runs the test again from its start.
const ROLE: &str = "TESTKIT_PROCESS";

pub struct Process {
    command: Command,
    folder: TempDir,
    _double: Option<DoubleFolder>,
}

pub struct Finished {
    pub stderr: String,
    pub succeeded: bool,
    pub folder: TempDir,
}

impl Process {
    /// A process with `PREFILL_TRACE=1` and a trace folder of its own.
    pub fn traced() -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new(std::env::current_exe().unwrap());
        let folder = TempDir::new().unwrap();
        command.args(["--exact", &test, "--nocapture"]).env_clear().current_dir(folder.path());
        command.env("PREFILL_TRACE", "1").env("PREFILL_TRACE_DIR", folder.path().join("trace"));
        Self { command, folder, _double: None }
    }

    /// The same, with the driver double where the real driver would be found.
    pub fn with_gpu() -> Self {
        Self::with_gpu_lacking(&[])
    }

    pub fn with_gpu_lacking(symbols: &[&str]) -> Self {
        let double = DoubleFolder::new(symbols);
        let process = Self::traced().env("LD_LIBRARY_PATH", double.path());
        Self { _double: Some(double), ..process }
    }

    /// The same, and `advance` moves the host's clock. Sleeping threads then need a flush to wake.
    pub fn with_simulated_time() -> Self {
        Self::with_gpu().env("LD_PRELOAD", "libcuda.so.1")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs `engine` there. It must succeed and break no rule of the driver.
    pub fn run(self, engine: impl FnOnce()) -> Finished {
        let finished = self.run_unchecked(engine);
        assert!(finished.succeeded && !finished.stderr.contains("VIOLATION"), "{}", finished.stderr);
        finished
    }

    /// A test may call this once. For more processes, use `for_each`.
    pub fn run_unchecked(mut self, engine: impl FnOnce()) -> Finished {
        if std::env::var_os(ROLE).is_some() {
            drop(self);
            engine();
            std::process::exit(0);
        }
        let output = self.command.env(ROLE, "engine").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Finished { stderr, succeeded: output.status.success(), folder: self.folder }
    }

    /// Runs `engine` once for each case, each in its own process, and `check` on each result.
    pub fn for_each<T>(
        cases: &[T],
        process: impl Fn(&T) -> Self,
        engine: impl Fn(&T),
        check: impl Fn(&T, Finished),
    ) {
        const CASE: &str = "TESTKIT_CASE";
        if let Ok(index) = std::env::var(CASE) {
            engine(&cases[index.parse::<usize>().unwrap()]);
            std::process::exit(0);
        }
        for (index, case) in cases.iter().enumerate() {
            eprintln!("case {index}");
            check(case, process(case).env(CASE, index.to_string()).run(|| {}));
        }
    }
}

/// Engines that run beside the test. They are killed when this is dropped.
pub struct Running {
    pub ranks: Vec<Child>,
    pub folder: TempDir,
    _processes: Vec<Process>,
}

impl Running {
    /// Starts `engine` on each rank of a job that has one trace folder. A test may call this once.
    pub fn start(ranks: u32, process: impl Fn() -> Process, engine: impl FnOnce(u32)) -> Self {
        if std::env::var_os(ROLE).is_some() {
            engine(std::env::var("RANK").unwrap().parse().unwrap());
            std::process::exit(0);
        }
        let folder = TempDir::new().unwrap();
        let configure = |rank: u32| {
            let placed = process().env("RANK", rank.to_string()).env("WORLD_SIZE", ranks.to_string());
            placed
                .env(ROLE, "engine")
                .env("PREFILL_TRACE_DIR", folder.path())
                .env("PREFILL_TRACE_FLIGHT_DIR", folder.path())
        };
        let mut processes: Vec<_> = (0..ranks).map(configure).collect();
        let ranks = processes
            .iter_mut()
            .map(|process| process.command.stdout(Stdio::null()).spawn().unwrap())
            .collect();
        Self { ranks, folder, _processes: processes }
    }

    pub fn kill(&mut self, rank: usize) {
        self.ranks[rank].kill().unwrap();
        self.ranks[rank].wait().unwrap();
    }

    pub fn rings(&self) -> Vec<PathBuf> {
        let files = self
            .folder
            .path()
            .join(".flight")
            .read_dir()
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path());
        files.filter(|file| file.extension().is_some_and(|extension| extension == "flight")).collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        (0..self.ranks.len()).for_each(|rank| self.kill(rank));
    }
}

/// Inside an engine: stays where it is until it is killed.
pub fn hang() -> ! {
    std::thread::sleep(Duration::from_secs(300));
    std::process::abort()
}

/// `VmRSS` or `VmHWM` of this process.
pub fn memory_kib(figure: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once(figure).unwrap().1.split_whitespace().nth(1).unwrap().parse().unwrap()
}

impl Finished {
    pub fn dir(&self) -> PathBuf {
        self.folder.path().join("trace")
    }

    pub fn trace(&self) -> Trace {
        Trace::read(&self.dir())
    }

    /// The recorder's lines on stderr.
    pub fn warnings(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| line.starts_with("prefill-trace: ")).collect()
    }

    #[track_caller]
    pub fn assert_warned_once(&self, text: &str) {
        self.assert_warned(&[text]);
    }

    /// The recorder said exactly one line for each text, in this order.
    #[track_caller]
    pub fn assert_warned(&self, texts: &[&str]) {
        let warnings = self.warnings();
        let is_each_said = warnings.iter().zip(texts).all(|(warning, text)| warning.contains(text));
        assert!(warnings.len() == texts.len() && is_each_said, "{}", self.stderr);
    }
}

/// Inside an engine: its trace folder.
pub fn trace_dir() -> PathBuf {
    std::env::var_os("PREFILL_TRACE_DIR").unwrap().into()
}

/// Waits for something that another thread does. The limit only ends a test that would hang.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}
