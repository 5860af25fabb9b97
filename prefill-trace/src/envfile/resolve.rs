//! Works out the variables and the mounts that an engine needs to run as an env file says.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cli_support::say;
use overlay_builder::{Language, Overlay};

use super::config::Config;
use super::mounts::Mounts;
use super::variables::{DIR, FLIGHT_DIR, KEY, SWITCH, is_ours};
use crate::trace_folder;

pub(crate) struct Resolved {
    pub(super) variables: BTreeMap<String, String>,
    pub(crate) mounts: Mounts,
    /// The engine needs the key, whose value is in none of the above.
    pub(super) passes_key: bool,
}

pub(crate) fn resolve(mut config: Config) -> Result<Resolved> {
    config.check(&config.variables, true)?;
    let mut mounts = Mounts::parse(&config.overlays)?;
    if config.is_on != Some(true) {
        config.variables.retain(|name, _| !is_ours(name));
        return Ok(Resolved { variables: config.variables, mounts, passes_key: false });
    }
    add_overlay(&mut config, &mut mounts)?;
    let passes_key = config.get(KEY).is_some();
    let mut variables = config.variables;
    variables.insert(SWITCH.into(), "1".into());

    let dir = variables.get(DIR).filter(|dir| !dir.is_empty()).map_or(trace_folder::DEFAULT, String::as_str);
    let dir = mounts.add_writable(DIR, dir)?;
    variables.insert(DIR.into(), dir);
    // A ring in the container's own memory would die with it.
    if let Some(rings) = variables.get_mut(FLIGHT_DIR).filter(|rings| !rings.is_empty()) {
        *rings = mounts.add_writable(FLIGHT_DIR, rings)?;
    }

    let key_in_file = variables.remove(KEY).filter(|key| !key.is_empty());
    if key_in_file.is_some() && key_in_file != std::env::var(KEY).ok() {
        say(format_args!("note: {KEY} is passed by name only, so set it where the engine is launched"));
    }
    Ok(Resolved { variables, mounts, passes_key })
}

/// A Python overlay is mounted over the package if there is a target, and is otherwise put on `PYTHONPATH`.
fn add_overlay(config: &mut Config, mounts: &mut Mounts) -> Result<()> {
    let Some(folder) = &config.overlay else {
        ensure!(
            config.target.is_none(),
            "PREFILL_TRACE_TARGET is set, but no overlay; set PREFILL_TRACE_OVERLAY to an on tree"
        );
        return Ok(());
    };
    let overlay = Overlay::open(folder).context("PREFILL_TRACE_OVERLAY cannot be used")?;
    if overlay.language() == Language::Rust {
        ensure!(
            config.target.is_none(),
            "a Rust overlay is built into the engine, not mounted; remove PREFILL_TRACE_TARGET"
        );
    } else if let Some(target) = &config.target {
        mounts.add_overlay(&overlay, target, config.site.as_deref())?;
        // An image's unchecked `.pyc` would run in place of a mounted file. With this, Python never looks at it.
        let pyc_folder = format!("/tmp/prefill-trace-pyc-{:.12}", overlay.hash());
        config.variables.insert("PYTHONPYCACHEPREFIX".into(), pyc_folder);
    } else {
        let python_path = config.python_path(&overlay)?;
        config.variables.insert("PYTHONPATH".into(), python_path);
    }
    Ok(())
}
