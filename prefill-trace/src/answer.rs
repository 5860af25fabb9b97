//! What a command prints, and its exit status.

use std::io::{self, Write};

use anyhow::Result;

#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) status: u8,
}

impl Answer {
    pub(crate) fn text(text: String) -> Self {
        Self { text, status: 0 }
    }

    pub(crate) fn new(
        data: &impl serde::Serialize,
        as_json: bool,
        render: impl FnOnce() -> String,
    ) -> Result<Self> {
        Ok(Self::text(if as_json { serde_json::to_string_pretty(data)? + "\n" } else { render() }))
    }

    pub(crate) fn failing_if(self, has_failed: bool) -> Self {
        Self { status: has_failed.into(), ..self }
    }

    /// A failed check stays one, even if nobody reads the rest.
    pub(crate) fn print(self) -> Result<u8> {
        match io::stdout().write_all(self.text.as_bytes()).map_err(anyhow::Error::from) {
            Err(error) if !is_reader_gone(&error) => Err(error),
            _ => Ok(self.status),
        }
    }
}

/// As after `| head`.
pub(crate) fn is_reader_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A line on stderr. Unlike `eprintln!` it does not panic after `2>&1 | head`.
pub(crate) fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
