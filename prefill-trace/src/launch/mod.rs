//! Turns a user's command into its traced and its untraced form. `run` and `ab` both start here.

mod cargo;
mod child;
mod lock_file;
mod no_trace;
mod python;
mod witness;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use cli_support::say;
use overlay_builder::{Language, Overlay, Recipe, Sources, Tree};
use trace_report::Trace;

use crate::envfile::{self, Config};
pub(crate) use child::exit_code;
use lock_file::Restore;
pub(crate) use lock_file::guard_lock_file;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Variables for the command, read as data
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Instrument the package that the command would use: a built-in recipe's name, or a .toml file
    #[arg(long, value_name = "NAME|FILE")]
    pub(crate) recipe: Option<String>,
    /// The prefill_trace wheel, for a Python recipe [default: the one installed with this command]
    #[arg(long, value_name = "WHEEL", requires = "recipe")]
    runtime: Option<PathBuf>,
    /// The command, after `--`
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<OsString>,
}

pub(crate) struct Launch {
    pub(crate) config: Config,
    words: Vec<OsString>,
    pub(crate) overlay: Option<Overlay>,
    patch: Option<cargo::Patch>,
    /// The version of the Python or cargo that was asked about the package.
    pub(crate) toolchain: Option<String>,
}

/// The command with tracing on, ready to start.
pub(crate) struct Traced {
    command: Command,
    _patched_lock: Option<Restore>,
}

impl Traced {
    /// Replaces this process with the command. It returns only if that fails.
    pub(crate) fn become_command(mut self) -> anyhow::Error {
        child::become_command(&mut self.command)
    }
}

pub(crate) struct Finished {
    pub(crate) output: Output,
    /// What the overlay's import hook noted.
    receipt: Option<String>,
}

impl Launch {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        let config = Config::on_this_host(options.env_file.as_deref())?;
        if !config.overlays.is_empty() {
            say("note: OVERLAYS is not mounted here; `prefill-trace env` writes mounts for a container");
        }
        Ok(Self { config, words: options.command.clone(), overlay: None, patch: None, toolchain: None })
    }

    /// Checks the settings. Finds or builds the overlay, verifies it, and makes sure that the command can use it.
    pub(crate) fn instrument(&mut self, options: &Options) -> Result<()> {
        self.config.check_on_this_host()?;
        let overlay = match (&options.recipe, &self.config.overlay) {
            (Some(recipe), _) => {
                let recipe = Recipe::load(recipe)?;
                let found = match recipe.language {
                    Language::Python => python::find(self, &recipe.package)?,
                    Language::Rust => cargo::find(self, &recipe.package)?,
                };
                self.toolchain = Some(found.toolchain);
                build_in_cache(&recipe, &found.sources, options.runtime.as_deref())?
            }
            (None, Some(built)) => Overlay::open(built).context("PREFILL_TRACE_OVERLAY cannot be used")?,
            (None, None) => return Ok(()),
        };
        // Without a recipe, a Rust engine may have been built with its overlay already.
        if overlay.language() == Language::Rust && cargo::is_cargo(&self.words) {
            self.patch = Some(cargo::Patch::new(self, &overlay)?);
        }
        self.overlay = Some(overlay);
        Ok(())
    }

    /// A program with the env file's variables.
    fn configured(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(&self.config.variables);
        command
    }

    pub(crate) fn prepare_traced(&self, traces: &Path) -> Result<Traced> {
        let mut command = self.configured(self.patch.as_ref().map_or(&self.words, |patch| &patch.words));
        command.env(envfile::SWITCH, "1").env(envfile::DIR, traces);
        if let Some(overlay) = self.overlay.as_ref().filter(|overlay| overlay.language() == Language::Python)
        {
            command.env("PYTHONPATH", self.config.python_path(overlay)?);
        }
        Ok(Traced { command, _patched_lock: self.patch.as_ref().map(cargo::Patch::apply_lock).transpose()? })
    }

    fn untraced(&self, words: &[OsString]) -> Command {
        let mut command = self.configured(words);
        let names = std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .chain(self.config.variables.keys().cloned());
        for name in names.filter(|name| envfile::is_ours(name)) {
            command.env_remove(name);
        }
        command
    }

    /// Replaces this process with the untraced command. It returns only if that fails.
    pub(crate) fn become_untraced(&self) -> anyhow::Error {
        child::become_command(&mut self.untraced(&self.words))
    }

    /// Runs the command to its end: traced if there is a folder for the trace. What `adjust` pipes is
    /// in the result.
    pub(crate) fn run(&self, traces: Option<&Path>, adjust: impl FnOnce(&mut Command)) -> Result<Finished> {
        let Some(traces) = traces else {
            let mut command = self.untraced(&self.words);
            adjust(&mut command);
            return Ok(Finished { output: child::run(&mut command)?, receipt: None });
        };
        let mut traced = self.prepare_traced(traces)?;
        let receipt = self.overlay.as_ref().and_then(no_trace::receipt_for);
        if let Some(receipt) = &receipt {
            traced.command.env(no_trace::RECEIPT, receipt.path());
        }
        adjust(&mut traced.command);
        let output = child::run(&mut traced.command)?;
        Ok(Finished { output, receipt: receipt.and_then(|file| std::fs::read_to_string(file.path()).ok()) })
    }

    /// Reads what a traced run wrote. If it traced nothing, the error says why.
    pub(crate) fn read_trace(&self, files: &[PathBuf], finished: &Finished) -> Result<Trace> {
        let trace = (!files.is_empty()).then(|| Trace::read(files, None, Default::default())).transpose()?;
        let has_empty_trace = trace.as_ref().is_some_and(Trace::is_empty);
        let is_foreign =
            |trace: &Trace| self.overlay.as_ref().is_some_and(|overlay| !trace.ran_overlay(overlay.hash()));
        let has_foreign_trace = !has_empty_trace && trace.as_ref().is_some_and(is_foreign);
        trace.filter(|_| !has_empty_trace && !has_foreign_trace).ok_or_else(|| {
            anyhow!(no_trace::explain(&no_trace::Facts {
                overlay: self.overlay.as_ref(),
                status: finished.output.status,
                receipt: finished.receipt.as_deref(),
                has_empty_trace,
                has_foreign_trace,
            }))
        })
    }
}

/// Creates the folder, and finds out before the engine starts whether it can be written to.
pub(crate) fn make_trace_folder(dir: &Path) -> Result<()> {
    let writable = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir).map(drop));
    writable.with_context(|| format!("cannot write to {}; choose another folder with --out", dir.display()))
}

/// The trace files in a folder, which need not exist.
pub(crate) fn trace_files(dir: &Path) -> Vec<PathBuf> {
    let files = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")).collect()
}

/// Where a package's source is.
struct Found {
    /// What a recipe's paths may be relative to, most likely first. Each is a list of `--source`s.
    sources: Vec<Vec<PathBuf>>,
    toolchain: String,
}

fn build_in_cache(recipe: &Recipe, candidates: &[Vec<PathBuf>], runtime: Option<&Path>) -> Result<Overlay> {
    let mut plans = candidates.iter().map(|folders| Tree::plan(recipe, &Sources::new(folders)?, true));
    let first = plans.next().with_context(|| format!("found no source for {}", recipe.package))?;
    let mut tree = first.or_else(|error| plans.find_map(Result::ok).ok_or(error))?;
    tree.remarks().iter().for_each(|remark| say(format_args!("note: {remark}")));
    tree.add_runtime(runtime)?;

    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")));
    let folder = cache
        .context("there is nowhere to keep the overlay; set XDG_CACHE_HOME")?
        .join("prefill-trace/overlays");
    let folder = folder.join(tree.cache_name());
    if !folder.exists() {
        tree.write(&folder).context("cannot keep the overlay; set XDG_CACHE_HOME to a writable folder")?;
    }
    let remove_it = || format!("the cached overlay is damaged; remove {}", folder.display());
    let overlay = Overlay::open(&folder).with_context(remove_it)?;
    // Writing again only compares, and so catches a tree whose own hashes were rewritten.
    ensure!(tree.write(&folder).is_ok(), remove_it());
    Ok(overlay)
}

/// Runs a helper, and returns its stdout.
fn ask(command: &mut Command) -> Result<String> {
    let output = child::spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?.wait_with_output()?;
    ensure!(output.status.success(), "{} failed; its error is above", command.get_program().display());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
