//! What a kept trace is called.

use std::fmt;

use serde::Serialize;

const MAX_LENGTH: usize = 128;

/// It is safe as a file's name, and in a URL.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Name(String);

fn is_allowed(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '.' | '_' | '-')
}

impl Name {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let starts_well = text.starts_with(|first: char| first.is_ascii_alphanumeric());
        if starts_well && text.len() <= MAX_LENGTH && text.chars().all(is_allowed) {
            return Ok(Self(text.into()));
        }
        Err(format!(
            "a name has up to {MAX_LENGTH} letters, digits, dots, dashes and underscores, and starts with a letter or \
             a digit"
        ))
    }

    /// Ends in as much of the run's name as a name can hold.
    pub(crate) fn of_incident(summary: &str, run: &str) -> Self {
        let text = format!("incident-{summary}-{run}");
        Self(text.chars().filter(|&letter| is_allowed(letter)).take(MAX_LENGTH).collect())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
