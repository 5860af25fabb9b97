//! Finds a bad or misspelt setting before the launch. The recorder could only say so afterwards, in the
//! engine's log.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cli_support::say;
use trace_runtime::__private::{VARIABLES, settings_from};
use trace_runtime::Mode;

use super::variables::is_ours;

/// A name this close to one of ours is a typo. Any other may be the user's own variable.
const MAX_TYPOS: usize = 2;

pub(super) fn is_serving(variables: &BTreeMap<String, String>) -> bool {
    // Only the mode is read, so that a mistake in another setting does not hide it.
    let only_mode = |name: &str| variables.get(name).filter(|_| name == "PREFILL_TRACE_MODE").map(Into::into);
    settings_from(&only_mode).is_ok_and(|settings| settings.mode == Mode::Serve)
}

pub(super) fn check_values(variables: &BTreeMap<String, String>) -> Result<()> {
    Ok(settings_from(&|name| variables.get(name).map(Into::into)).map(drop)?)
}

/// Refuses a typo if `is_strict`, and otherwise only names it.
pub(super) fn check_names(variables: &BTreeMap<String, String>, is_strict: bool) -> Result<()> {
    for name in variables.keys().filter(|name| !VARIABLES.contains(&name.as_str())) {
        match intended_name(name) {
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

fn intended_name(name: &str) -> Option<&'static str> {
    let typos = |known: &&str| strsim::damerau_levenshtein(&name.to_uppercase(), known);
    VARIABLES.iter().copied().min_by_key(typos).filter(|known| typos(known) <= MAX_TYPOS)
}

#[cfg(test)]
mod tests {
    use super::intended_name;

    #[test]
    fn up_to_two_typos_in_any_case_name_a_setting() {
        assert_eq!(intended_name("prefil_trace_mdoe"), Some("PREFILL_TRACE_MODE"));
        assert_eq!(intended_name("PREFIL_TRCE_MDOE"), None);
    }
}
