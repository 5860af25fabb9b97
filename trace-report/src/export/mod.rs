//! Writes a trace's rows for other tools. A trace does not keep its rows, so the files are read again.

mod alignment;
pub(crate) mod excerpt;
pub(crate) mod intake;
pub(crate) mod otlp;
mod perfetto;
mod rows;
mod stacking;
mod tables;

use std::io::{self, Write};

use serde_json::Value;

use crate::model::Trace;

/// What to export a trace as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A timeline for Perfetto, in Chrome's JSON format.
    Perfetto,
    /// Flat rows.
    Jsonl,
    /// A table of spans and notes.
    Csv,
    /// Each request as an OpenTelemetry span, in OTLP/JSON. `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` apply.
    Otlp,
}

impl Trace {
    /// Writes the rows that the filter keeps. Gaps are always kept.
    pub fn export(&self, format: Format, out: &mut impl Write) -> io::Result<()> {
        match format {
            Format::Perfetto => perfetto::write(self, out),
            Format::Jsonl => tables::write_jsonl(self, out),
            Format::Csv => tables::write_csv(self, out),
            Format::Otlp => otlp::write(self, out),
        }
    }
}

/// A value as it stands in a cell or a track's name.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
