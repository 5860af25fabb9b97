//! Env files: read as data, resolved into variables and mounts, and written in a dialect.

mod dialect;
mod mounts;
mod parse;
mod settings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cli_support::say;
use overlay_builder::{Language, Overlay};
use trace_runtime::__private::parse_switch;

pub(crate) use dialect::Dialect;
use mounts::Mounts;

pub(crate) const SWITCH: &str = "PREFILL_TRACE";
pub(crate) const DIR: &str = "PREFILL_TRACE_DIR";
const FLIGHT_DIR: &str = "PREFILL_TRACE_FLIGHT_DIR";
const KEY: &str = "PREFILL_TRACE_KEY";

pub(crate) fn is_ours(name: &str) -> bool {
    name == SWITCH || name.starts_with("PREFILL_TRACE_")
}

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
    target: Option<String>,
    /// The base's own mounts, as written.
    pub(crate) overlays: String,
}

impl Config {
    pub(crate) fn on_this_host(file: Option<&Path>) -> Result<Self> {
        let without_file = || Self {
            is_serving: settings::is_serving(&with_environment(&BTreeMap::new())),
            ..Self::default()
        };
        file.map_or_else(|| Ok(without_file()), Self::read)
    }

    fn read(file: &Path) -> Result<Self> {
        let mut variables = parse::read(file)?;
        let is_serving = settings::is_serving(&with_environment(&variables));
        let mut take = |name| variables.remove(name).filter(|value| !value.is_empty());
        let switch = take(SWITCH).map(|value| parse_switch(value.trim())).transpose();
        let bad_switch = switch.as_ref().err().map(|error| format!("in {}: {error}", file.display()));
        let is_on = switch.unwrap_or(None);
        let (mut overlay, target) =
            (take("PREFILL_TRACE_OVERLAY").map(PathBuf::from), take("PREFILL_TRACE_TARGET"));
        let overlays = take("OVERLAYS").unwrap_or_default();
        if is_on == Some(false) {
            variables.retain(|name, _| !is_ours(name));
            overlay = None;
        }
        Ok(Self { variables, is_on, bad_switch, is_serving, overlay, target, overlays })
    }

    /// Checks the settings that an engine started from here would see. A misspelt one does not cost a
    /// server its trace.
    pub(crate) fn check_on_this_host(&self) -> Result<()> {
        self.check(&with_environment(&self.variables), !self.is_serving)
    }

    fn check(&self, variables: &BTreeMap<String, String>, refuses_slips: bool) -> Result<()> {
        if let Some(message) = &self.bad_switch {
            anyhow::bail!("{message}");
        }
        settings::check_names(variables, refuses_slips)?;
        settings::check_values(variables)
    }

    /// A variable as the engine would see it on this host.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name).cloned().or_else(|| std::env::var(name).ok());
        value.filter(|value| !value.is_empty())
    }

    /// `PYTHONPATH`, with the overlay's import hook first.
    pub(crate) fn python_path(&self, overlay: &Overlay) -> Result<String> {
        let hook = text(&overlay.entry_point())?;
        ensure!(
            !hook.contains(':'),
            "PYTHONPATH cannot hold {hook}; keep the overlay in a folder with no `:` in its path"
        );
        Ok([Some(hook), self.get("PYTHONPATH")].into_iter().flatten().collect::<Vec<_>>().join(":"))
    }
}

/// This process's variables, with those of the file over them.
fn with_environment(variables: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).chain(variables.clone()).collect()
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).with_context(|| format!("{path:?} is not UTF-8; rename it"))
}

/// What a launch needs.
struct Resolved {
    variables: BTreeMap<String, String>,
    mounts: Mounts,
    /// The engine needs the key, whose value is in none of the above.
    passes_key: bool,
}

fn resolve(mut config: Config) -> Result<Resolved> {
    config.check(&config.variables, true)?;
    let mut mounts = Mounts::parse(&config.overlays)?;
    if config.is_on != Some(true) {
        config.variables.retain(|name, _| !is_ours(name));
        return Ok(Resolved { variables: config.variables, mounts, passes_key: false });
    }
    let overlay = config
        .overlay
        .as_deref()
        .map(Overlay::open)
        .transpose()
        .context("PREFILL_TRACE_OVERLAY cannot be used")?;
    let added = match (&overlay, &config.target) {
        (None, None) => None,
        (None, Some(_)) => anyhow::bail!(
            "PREFILL_TRACE_TARGET is set, but no overlay; set PREFILL_TRACE_OVERLAY to an on tree"
        ),
        (Some(overlay), target) if overlay.language() == Language::Rust => {
            ensure!(
                target.is_none(),
                "a Rust overlay is built into the engine, not mounted; remove PREFILL_TRACE_TARGET"
            );
            None
        }
        (Some(overlay), None) => Some(("PYTHONPATH", config.python_path(overlay)?)),
        (Some(overlay), Some(target)) => {
            mounts.add_overlay(overlay, target)?;
            // An image's unchecked `.pyc` would run in place of a mounted file. With this, Python never looks at it.
            Some(("PYTHONPYCACHEPREFIX", format!("/tmp/prefill-trace-pyc-{:.12}", overlay.hash())))
        }
    };
    let dir = config.variables.get(DIR).filter(|dir| !dir.is_empty());
    let dir = mounts.add_writable(DIR, dir.map_or("prefill-traces", |dir| dir))?;
    // A ring in the container's own memory would die with it.
    if let Some(rings) = config.variables.get_mut(FLIGHT_DIR).filter(|rings| !rings.is_empty()) {
        *rings = mounts.add_writable(FLIGHT_DIR, rings)?;
    }
    let passes_key = config.get(KEY).is_some();
    let mut variables = config.variables;
    if variables
        .remove(KEY)
        .is_some_and(|key| std::env::var(KEY).ok() != Some(key.clone()) && !key.is_empty())
    {
        say(format_args!("note: {KEY} is passed by name only, so set it where the engine is launched"));
    }
    variables.extend(
        added.into_iter().chain([(SWITCH, "1".into()), (DIR, dir)]).map(|(name, value)| (name.into(), value)),
    );
    Ok(Resolved { variables, mounts, passes_key })
}

pub(crate) fn write(file: &Path, dialect: Dialect, name: &str) -> Result<String> {
    let resolved = resolve(Config::read(file)?)?;
    let written = dialect.write(&resolved, name)?;
    // A container runtime would refuse a missing folder, or make it root's. Kubernetes makes it on the node.
    for mount in resolved.mounts.iter().filter(|mount| !mount.read_only && dialect != Dialect::Kubernetes) {
        if let Err(error) = std::fs::create_dir_all(&mount.source) {
            say(format_args!("note: cannot create {}: {error}; create it before the launch", mount.source));
        }
    }
    Ok(written)
}
