//! An env file's variables, with those that steer the launch taken out and interpreted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use overlay_builder::Overlay;
use trace_runtime::__private::parse_switch;

use super::variables::{SWITCH, is_ours, path_text};
use super::{parse, settings};

/// What an env file says. With `PREFILL_TRACE=0` nothing of ours is left in it.
#[derive(Default)]
pub(crate) struct Config {
    pub(crate) variables: BTreeMap<String, String>,
    /// `None` if the file does not set the switch.
    pub(crate) is_on: Option<bool>,
    /// Why the switch cannot be read. It is said later, since serve mode starts the engine all the same.
    bad_switch: Option<String>,
    /// Whether the engine would be in serve mode on this host.
    pub(crate) is_serving: bool,
    pub(crate) overlay: Option<PathBuf>,
    /// The folder that holds the package in the container.
    pub(super) target: Option<String>,
    /// The folder there that Python imports from, if that is another.
    pub(super) site: Option<String>,
    /// The user's own mounts, as written in `OVERLAYS`.
    pub(crate) overlays: String,
}

impl Config {
    pub(crate) fn on_this_host(file: Option<&Path>) -> Result<Self> {
        if let Some(file) = file {
            return Self::read(file);
        }
        let is_serving = settings::is_serving(&with_environment(&BTreeMap::new()));
        Ok(Self { is_serving, ..Self::default() })
    }

    pub(crate) fn read(file: &Path) -> Result<Self> {
        let mut variables = parse::read(file)?;
        let is_serving = settings::is_serving(&with_environment(&variables));
        let mut take = |name| variables.remove(name).filter(|value| !value.is_empty());
        let switch = take(SWITCH).map(|value| parse_switch(value.trim())).transpose();
        let bad_switch = switch.as_ref().err().map(|error| format!("in {}: {error}", file.display()));
        let is_on = switch.unwrap_or(None);
        let mut overlay = take("PREFILL_TRACE_OVERLAY").map(PathBuf::from);
        let target = take("PREFILL_TRACE_TARGET");
        let site = take("PREFILL_TRACE_SITE");
        let overlays = take("OVERLAYS").unwrap_or_default();
        if is_on == Some(false) {
            variables.retain(|name, _| !is_ours(name));
            overlay = None;
        }
        Ok(Self { variables, is_on, bad_switch, is_serving, overlay, target, site, overlays })
    }

    /// Checks the settings that an engine started from here would see. A misspelt one does not cost a
    /// server its trace.
    pub(crate) fn check_on_this_host(&self) -> Result<()> {
        self.check(&with_environment(&self.variables), !self.is_serving)
    }

    pub(super) fn check(&self, variables: &BTreeMap<String, String>, refuses_typos: bool) -> Result<()> {
        if let Some(message) = &self.bad_switch {
            bail!("{message}");
        }
        settings::check_names(variables, refuses_typos)?;
        settings::check_values(variables)
    }

    /// A variable as the engine would see it on this host.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name).cloned().or_else(|| std::env::var(name).ok());
        value.filter(|value| !value.is_empty())
    }

    /// `PYTHONPATH`, with the overlay's import hook first.
    pub(crate) fn python_path(&self, overlay: &Overlay) -> Result<String> {
        let hook = path_text(&overlay.entry_point())?;
        ensure!(
            !hook.contains(':'),
            "PYTHONPATH cannot hold {hook}; keep the overlay in a folder with no `:` in its path"
        );
        Ok(match self.get("PYTHONPATH") {
            Some(rest) => format!("{hook}:{rest}"),
            None => hook,
        })
    }
}

/// This process's variables, with those of the file over them.
fn with_environment(variables: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).chain(variables.clone()).collect()
}
