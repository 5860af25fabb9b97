//! How both commands print and exit.

#![allow(missing_docs)]

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

/// What a command prints, and its exit status.
#[derive(Default)]
pub struct Answer {
    pub text: String,
    pub status: u8,
}

impl Answer {
    pub fn text(text: String) -> Self {
        Self { text, status: 0 }
    }

    pub fn new(data: &impl serde::Serialize, as_json: bool, render: impl FnOnce() -> String) -> Result<Self> {
        Ok(Self::text(if as_json { serde_json::to_string_pretty(data)? + "\n" } else { render() }))
    }

    pub fn failing_if(self, has_failed: bool) -> Self {
        Self { status: has_failed.into(), ..self }
    }

    /// A failed check stays one, even if nobody reads the rest.
    fn print(self) -> Result<u8> {
        match io::stdout().write_all(self.text.as_bytes()).map_err(anyhow::Error::from) {
            Err(error) if !is_reader_gone(&error) => Err(error),
            _ => Ok(self.status),
        }
    }
}

/// As after `| head`.
fn is_reader_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A line on stderr. Unlike `eprintln!` it does not panic after `2>&1 | head`.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Names come from files, and must not steer the terminal or turn the text around.
pub fn plain(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

pub fn completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<Answer> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(Answer::text(String::from_utf8(script)?))
}

pub fn finish(answer: Result<Answer>) -> ExitCode {
    match answer.and_then(Answer::print) {
        Ok(status) => ExitCode::from(status),
        Err(error) if is_reader_gone(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!(
                "error: {}",
                Vec::from_iter(format!("{error:#}").lines().map(plain)).join("\n")
            ));
            ExitCode::from(2)
        }
    }
}
