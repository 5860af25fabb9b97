//! Takes in a trace that somebody sends: checks every line, and transforms it if that is asked for.

use std::io::{self, Read, Write};
use std::sync::Mutex;

use serde_json::Value;
use trace_runtime::__private::schema::{RowKind, key, phase};

use crate::model::names::Interner;
use crate::row::json::{self, Object};
use crate::row::{Fault, parse};
use crate::source::{Blocks, lines};

/// What is done to each row on its way in.
#[derive(Clone, Copy)]
pub enum Transform {
    /// Removes host names, paths and text fields.
    Redact,
}

impl Transform {
    pub(super) fn apply(self, row: &mut Object) {
        let Self::Redact = self;
        let phase = row.get(key::PHASE).and_then(Value::as_str).unwrap_or_default();
        let own = kept_texts(phase);
        let of_any_row = [key::PHASE, key::RUN, key::MEMBERS, key::PT_TIME];
        row.retain(|name, value| !has_text(value) || own.contains(&&**name) || of_any_row.contains(&&**name));
    }
}

/// The texts that a reader needs: the recorder's own words, and hashes. Whatever is not listed goes.
fn kept_texts(phase: &str) -> &'static [&'static str] {
    use key::*;
    match RowKind::of(phase.as_bytes()) {
        RowKind::Span if phase::is_collective(phase) => &[GROUP],
        RowKind::Open => &[OVERLAY, PROBES, PT_UNFIT, PT_MODE, PT_BOOT, PT_LINEAGE, PT_JOB],
        RowKind::ChunkBegin => &[PT_CAPTURE],
        RowKind::Clock => &[NAME],
        RowKind::Engine => &[ENGINE, VERSION],
        RowKind::Request => &[REQUEST, STATE, ALIASES],
        RowKind::Evidence => &[UNSAMPLED],
        RowKind::Skip | RowKind::Gap => &[PROBE, REASON],
        _ => &[],
    }
}

fn has_text(value: &Value) -> bool {
    match value {
        Value::String(_) => true,
        Value::Array(items) => items.iter().any(has_text),
        Value::Object(entries) => entries.values().any(has_text),
        _ => false,
    }
}

/// Why a trace was not taken.
pub enum IntakeError {
    /// What was sent is no trace.
    Malformed(String),
    /// It did not come whole, or could not be decompressed.
    Input(io::Error),
    /// It could not be written.
    Output(io::Error),
}

/// Copies a trace, which may be compressed, as plain UTF-8.
pub fn take_in(
    input: Box<dyn Read + Send>,
    transform: Option<Transform>,
    out: &mut dyn Write,
) -> Result<(), IntakeError> {
    let mut blocks = Blocks::new(input);
    let mut block = Vec::new();
    let mut number = 0u64;
    let mut has_rows = false;
    while blocks.next_into(&mut block) && blocks.error.is_none() {
        let names = Mutex::default();
        let mut interner = Interner::new(&names);
        for line in lines(&block) {
            number += 1;
            let malformed = |cause: String| IntakeError::Malformed(format!("line {number} {cause}"));
            if parse(line, &mut interner).map_err(|fault| malformed(cause(fault)))?.is_none() {
                continue;
            }
            has_rows = true;
            if let Some(transform) = transform {
                let mut row = json::object(line).map_err(|cause| malformed(format!("is no row: {cause}")))?;
                transform.apply(&mut row);
                writeln!(out, "{}", Value::from(row)).map_err(IntakeError::Output)?;
            }
        }
        if transform.is_none() {
            out.write_all(&block).map_err(IntakeError::Output)?;
        }
    }
    match blocks.error {
        Some(error) => Err(IntakeError::Input(error)),
        None if !has_rows => Err(IntakeError::Malformed("it is empty".into())),
        None => Ok(()),
    }
}

fn cause(fault: Fault) -> String {
    match fault {
        Fault::Torn => "is torn".into(),
        Fault::NotARow(cause) => format!("is no row: {cause}"),
        Fault::NewerFormat(format) => format!("has format {format}, which this version does not know"),
        Fault::PastLimit(limit) => format!("is past a limit: {limit}"),
    }
}
