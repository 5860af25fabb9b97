//! Turns a user's command into its traced and its untraced form. `run` and `ab` both start here.
//!
//! `auto` picks a recipe. `python` and `cargo` find the source that the command would use, and `overlay_cache` builds its
//! overlay. `child` starts the command and passes signals on, with the help of `witness`. `lock_file`
//! restores `Cargo.lock`, and `diagnosis` says why nothing was recorded.

mod auto;
mod cargo;
pub(crate) mod child;
mod diagnosis;
pub(crate) mod lock_file;
mod overlay_cache;
mod python;
mod witness;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail};
use cli_support::say;
use overlay_builder::{Language, Overlay, Recipe};
use trace_report::Trace;

use crate::envfile::config::Config;
use crate::envfile::variables::{DIR, SWITCH, is_ours};
use diagnosis::{Facts, Recorded};
use lock_file::Restore;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Variables for the command, read as data
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Instrument the package that the command would use: `auto`, a built-in recipe's name, or a .toml file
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
    pub(crate) fn exec(mut self) -> anyhow::Error {
        child::exec(&mut self.command)
    }
}

/// What a command's stdin, stdout and stderr are.
#[derive(Clone, Copy)]
pub(crate) enum Streams {
    Inherited,
    /// It reads nothing, and what it writes is in the result.
    Captured,
}

impl Streams {
    fn connect(self, command: &mut Command) {
        if let Self::Captured = self {
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        }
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
                let recipe = if recipe == auto::AUTO { auto::choose(self) } else { Recipe::load(recipe) }?;
                let found = match recipe.language {
                    Language::Python => python::find(self, &recipe.package)?,
                    Language::Rust => cargo::find(self, &recipe.package)?,
                };
                self.toolchain = Some(found.toolchain);
                overlay_cache::build(&recipe, &found.sources, options.runtime.as_deref())?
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
        command.env(SWITCH, "1").env(DIR, traces);
        if let Some(overlay) = &self.overlay
            && overlay.language() == Language::Python
        {
            command.env("PYTHONPATH", self.config.python_path(overlay)?);
        }
        let patched_lock = self.patch.as_ref().map(cargo::Patch::apply_lock).transpose()?;
        Ok(Traced { command, _patched_lock: patched_lock })
    }

    fn untraced(&self, words: &[OsString]) -> Command {
        let mut command = self.configured(words);
        let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names = inherited.chain(self.config.variables.keys().cloned());
        for name in names.filter(|name| is_ours(name)) {
            command.env_remove(name);
        }
        command
    }

    /// Replaces this process with the untraced command. It returns only if that fails.
    pub(crate) fn exec_untraced(&self) -> anyhow::Error {
        child::exec(&mut self.untraced(&self.words))
    }

    /// Runs the command to its end: traced if there is a folder for the trace.
    pub(crate) fn run(&self, traces: Option<&Path>, streams: Streams) -> Result<Finished> {
        let Some(traces) = traces else {
            let mut command = self.untraced(&self.words);
            streams.connect(&mut command);
            return Ok(Finished { output: child::run(&mut command)?, receipt: None });
        };
        let mut traced = self.prepare_traced(traces)?;
        let receipt = self.overlay.as_ref().and_then(diagnosis::receipt_for);
        if let Some(receipt) = &receipt {
            traced.command.env(diagnosis::RECEIPT, receipt.path());
        }
        streams.connect(&mut traced.command);
        let output = child::run(&mut traced.command)?;
        Ok(Finished { output, receipt: receipt.and_then(|file| std::fs::read_to_string(file.path()).ok()) })
    }

    /// Reads what a traced run wrote. If it traced nothing, the error says why.
    pub(crate) fn read_trace(&self, files: &[PathBuf], finished: &Finished) -> Result<Trace> {
        let recorded = if files.is_empty() {
            Recorded::NoFile
        } else {
            let trace = Trace::read(files, None, Default::default())?;
            if trace.is_empty() {
                Recorded::NoSpan
            } else if self.overlay.as_ref().is_some_and(|overlay| !trace.ran_overlay(overlay.hash())) {
                Recorded::OnlyOtherSpans
            } else {
                return Ok(trace);
            }
        };
        bail!(diagnosis::explain(&Facts {
            overlay: self.overlay.as_ref(),
            status: finished.output.status,
            receipt: finished.receipt.as_deref(),
            recorded,
        }))
    }
}

/// Where a package's source is.
struct PackageSource {
    /// What a recipe's paths may be relative to, most likely first. Each is a list of `--source`s.
    sources: Vec<Vec<PathBuf>>,
    toolchain: String,
}
