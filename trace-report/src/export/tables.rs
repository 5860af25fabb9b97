//! Flat rows and CSV, in which each row stands alone.

use std::borrow::Cow;
use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use trace_runtime::__private::schema::{RowKind, key};

use super::rows::{Selected, for_each_selected};
use super::text;
use crate::model::Trace;
use crate::row::json::Object;

const FIRST_COLUMNS: [&str; 16] = [
    key::RUN,
    key::RANK,
    key::STEP,
    key::PHASE,
    key::LAYER,
    key::EVENT,
    key::PARENT,
    key::THREAD,
    key::HOST_START_NS,
    key::WALL_MS,
    key::CUDA_MS,
    key::CUDA_START_NS,
    key::STREAM,
    key::FAILED,
    key::PT_PREFIX_TOKENS,
    key::PT_NEW_TOKENS,
];
/// They follow the fields, so that no column of an earlier release has moved.
const LAST_COLUMNS: [&str; 2] = [key::PT_TIME, key::PT_REQUEST];
/// A spreadsheet takes no more.
const MAX_COLUMNS: usize = 16_384;

/// `step` and `parent` stay as `pt_step` and `pt_parent`, since the host intervals cannot show a
/// parent on another thread.
pub(super) fn write_jsonl(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    // As JSON, by recording and step.
    let mut members_of_chunks = HashMap::<(usize, u64), String>::default();
    for_each_selected(trace, |Selected { index, recording, chunk, kind, mut row, .. }| {
        rename(&mut row, key::STEP, key::PT_STEP);
        // A chunk has no parent, so there the name is a field's.
        if kind != RowKind::ChunkBegin {
            rename(&mut row, key::PARENT, key::PT_PARENT);
        }
        row.insert(key::RUN.into(), recording.run.clone().into());
        let chunk = chunk.map(|chunk| (index, chunk.step));
        if let Some((chunk, members)) = chunk.zip(row.shift_remove(key::MEMBERS)) {
            let is_known = members_of_chunks.insert(chunk, members.to_string()).is_some();
            // A later segment repeats the `chunk.begin` of an open chunk.
            if is_known && kind == RowKind::ChunkBegin {
                return Ok(());
            }
        }
        let members = chunk.and_then(|chunk| members_of_chunks.get(&chunk)).map_or("[]", String::as_str);
        let object = Value::from(row).to_string();
        let without_brace = &object[..object.len() - 1];
        writeln!(out, "{without_brace},\"{}\":{members}}}", key::MEMBERS)
    })
}

fn rename(row: &mut Object, old: &str, new: &str) {
    if let Some(value) = row.shift_remove(old).filter(|value| !value.is_null()) {
        row.insert(new.into(), value);
    }
}

/// A chunk's own rows only describe it, and its shape is in every row that is in it.
fn is_in_csv(kind: RowKind) -> bool {
    !matches!(kind, RowKind::ChunkBegin | RowKind::ChunkEnd)
}

fn csv_columns(trace: &Trace) -> io::Result<Vec<String>> {
    let mut columns = FIRST_COLUMNS.map(String::from).to_vec();
    let left_out = [key::MEMBERS, key::PT_STEP];
    let mut known: HashSet<_> =
        FIRST_COLUMNS.into_iter().chain(LAST_COLUMNS).chain(left_out).map(String::from).collect();
    for_each_selected(trace, |Selected { kind, row, .. }| {
        if !is_in_csv(kind) {
            return Ok(());
        }
        for (name, _) in row {
            if !known.contains(&name) {
                known.insert(name.clone());
                columns.push(name);
            }
        }
        if columns.len() + LAST_COLUMNS.len() > MAX_COLUMNS {
            let message = format!("the rows have over {MAX_COLUMNS} distinct keys; use --format jsonl");
            return Err(io::Error::other(message));
        }
        Ok(())
    })?;
    columns.extend(LAST_COLUMNS.map(String::from));
    Ok(columns)
}

pub(super) fn write_csv(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let columns = csv_columns(trace)?;
    let mut table = csv::Writer::from_writer(out);
    // The caller tells a closed pipe by the error's kind, which the library's conversion hides.
    let as_io = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    table.write_record(columns.iter().map(|name| inert(name).into_owned())).map_err(as_io)?;
    for_each_selected(trace, |Selected { recording, chunk, kind, mut row, .. }| {
        if !is_in_csv(kind) {
            return Ok(());
        }
        row.insert(key::RUN.into(), recording.run.clone().into());
        if let Some(chunk) = chunk {
            row.insert(key::STEP.into(), chunk.step.into());
            row.insert(key::PT_PREFIX_TOKENS.into(), chunk.shape.longest_prefix.into());
            row.insert(key::PT_NEW_TOKENS.into(), (chunk.shape.tokens as u64).into());
            let requests: Vec<_> = chunk.members.iter().map(|member| &*member.request).collect();
            row.insert(key::PT_REQUEST.into(), requests.join(" ").into());
        }
        let cell = |column| match row.get(column) {
            Some(Value::String(name)) => inert(name).into_owned(),
            other => other.map(text).unwrap_or_default(),
        };
        table.write_record(columns.iter().map(cell)).map_err(as_io)
    })?;
    table.flush()
}

/// Keeps a spreadsheet from taking a name for a formula.
fn inert(name: &str) -> Cow<'_, str> {
    let looks_like_formula =
        name.starts_with(['\t', '\r']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if looks_like_formula { format!("'{name}").into() } else { name.into() }
}
