//! What a command prints on stdout, and how it exits.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::terminal::{plain, say};

/// The result of a command that ran to its end.
#[derive(Default)]
pub struct Answer {
    /// What goes to stdout.
    pub text: String,
    /// The exit status.
    pub status: u8,
}

impl Answer {
    /// A success that prints `text`.
    pub fn text(text: String) -> Self {
        Self { text, status: 0 }
    }

    /// A success that prints `data` as JSON, or else what `render` returns.
    pub fn new(data: &impl serde::Serialize, as_json: bool, render: impl FnOnce() -> String) -> Result<Self> {
        let text = if as_json { serde_json::to_string_pretty(data)? + "\n" } else { render() };
        Ok(Self::text(text))
    }

    /// The same text, with the status 1 if a check has failed.
    pub fn failing_if(self, has_failed: bool) -> Self {
        Self { status: has_failed.into(), ..self }
    }

    /// Returns the exit status. A closed pipe does not change it, so a failed check still fails.
    fn print(self) -> Result<u8> {
        match io::stdout().write_all(self.text.as_bytes()).map_err(anyhow::Error::from) {
            Err(error) if !is_broken_pipe(&error) => Err(error),
            _ => Ok(self.status),
        }
    }
}

/// As after `| head`.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// The script that completes `command` in a shell.
pub fn completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<Answer> {
    let name = command.get_name().to_owned();
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(Answer::text(String::from_utf8(script)?))
}

/// Prints the answer or the error, and returns what `main` exits with. An error gives 2.
pub fn finish(answer: Result<Answer>) -> ExitCode {
    match answer.and_then(Answer::print) {
        Ok(status) => ExitCode::from(status),
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let lines: Vec<_> = format!("{error:#}").lines().map(plain).collect();
            say(format_args!("error: {}", lines.join("\n")));
            ExitCode::from(2)
        }
    }
}
