//! Finds a bad or misspelt setting before the launch. The recorder could only say so afterwards, in the
//! engine's log.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cli_support::say;
use trace_runtime::__private::{VARIABLES, settings_from};
use trace_runtime::Mode;

use super::is_ours;

/// A name this close to one of ours is a slip. Any other may be the user's own variable.
const MAX_TYPOS: usize = 2;

pub(super) fn is_serving(variables: &BTreeMap<String, String>) -> bool {
    // Alone, so that another setting's mistake does not hide it.
    let only_mode = |name: &str| variables.get(name).filter(|_| name == "PREFILL_TRACE_MODE").map(Into::into);
    settings_from(&only_mode).is_ok_and(|settings| settings.mode == Mode::Serve)
}

pub(super) fn check_values(variables: &BTreeMap<String, String>) -> Result<()> {
    Ok(settings_from(&|name| variables.get(name).map(Into::into)).map(drop)?)
}

/// Refuses a slip if `is_strict`, and otherwise only names it.
pub(super) fn check_names(variables: &BTreeMap<String, String>, is_strict: bool) -> Result<()> {
    for name in variables.keys().filter(|name| !VARIABLES.contains(&name.as_str())) {
        let typos = |known: &&str| strsim::damerau_levenshtein(&name.to_uppercase(), known);
        match VARIABLES.into_iter().min_by_key(typos).filter(|known| typos(known) <= MAX_TYPOS) {
            Some(meant) => {
                let message = format!("{name} is not a setting; did you mean {meant}?");
                ensure!(!is_strict, message);
                say(format_args!("note: {message}"));
            }
            None if is_ours(name) => say(format_args!("note: {name} is not a setting, and has no effect")),
            None => {}
        }
    }
    Ok(())
}
