//! Flat rows and CSV, in which each row stands alone.

use std::borrow::Cow;
use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::{Selected, text};
use crate::model::Trace;

const FIRST_COLUMNS: [&str; 16] = [
    "run",
    "rank",
    "step",
    "phase",
    "layer",
    "event",
    "parent",
    "thread",
    "host_start_ns",
    "wall_ms",
    "cuda_ms",
    "cuda_start_ns",
    "stream",
    "failed",
    "pt_prefix_tokens",
    "pt_new_tokens",
];
/// A spreadsheet takes no more.
const MAX_COLUMNS: usize = 16_384;

/// `step` and `parent` stay as `pt_step` and `pt_parent`, since the host intervals cannot show a
/// parent on another thread.
pub(super) fn write_jsonl(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let mut members = HashMap::<(usize, u64), String>::default();
    trace.for_each_row(|Selected { place, recording, chunk, phase, mut row }| {
        // A chunk has no parent, so there the name is a field's.
        let own_keys: &[&str] = if phase == "chunk.begin" { &["step"] } else { &["step", "parent"] };
        for &key in own_keys {
            let value = row.shift_remove(key).filter(|value| !value.is_null());
            row.extend(value.map(|value| (format!("pt_{key}"), value)));
        }
        row.insert("run".into(), recording.run.clone().into());
        let (chunk, own) = (chunk.map(|chunk| (place, chunk.step)), row.shift_remove("members"));
        // A later segment repeats the `chunk.begin` of an open chunk.
        if let (Some(chunk), Some(own)) = (chunk, own)
            && members.insert(chunk, own.to_string()).is_some()
            && phase == "chunk.begin"
        {
            return Ok(());
        }
        let (row, members) = (Value::from(row).to_string(), chunk.and_then(|chunk| members.get(&chunk)));
        writeln!(out, "{},\"members\":{}}}", &row[..row.len() - 1], members.map_or("[]", String::as_str))
    })
}

pub(super) fn write_csv(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let is_wanted = |phase: &str| !["chunk.begin", "chunk.end"].contains(&phase);
    let mut columns = FIRST_COLUMNS.map(String::from).to_vec();
    let mut known: HashSet<_> =
        columns.iter().cloned().chain(["members", "pt_step"].map(String::from)).collect();
    trace.for_each_row(|selected| {
        let keys = selected.row.keys().filter(|_| is_wanted(&selected.phase));
        columns.extend(keys.filter(|key| !known.contains(*key) && known.insert((*key).clone())).cloned());
        match columns.len() {
            ..=MAX_COLUMNS => Ok(()),
            _ => Err(io::Error::other(format!(
                "the rows have over {MAX_COLUMNS} distinct keys; use --format jsonl"
            ))),
        }
    })?;
    let mut table = csv::Writer::from_writer(out);
    let as_io = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    table.write_record(columns.iter().map(|name| inert(name).into_owned())).map_err(as_io)?;
    trace.for_each_row(|Selected { recording, chunk, phase, mut row, .. }| {
        row.insert("run".into(), recording.run.clone().into());
        if let Some(chunk) = chunk {
            let shape = [
                ("step", chunk.step),
                ("pt_prefix_tokens", chunk.shape.longest_prefix),
                ("pt_new_tokens", chunk.shape.tokens as u64),
            ];
            row.extend(shape.map(|(key, number)| (key.into(), number.into())));
        }
        let cell = |column| match row.get(column) {
            Some(Value::String(name)) => inert(name).into_owned(),
            other => other.map(text).unwrap_or_default(),
        };
        if is_wanted(&phase) { table.write_record(columns.iter().map(cell)).map_err(as_io) } else { Ok(()) }
    })?;
    table.flush()
}

/// Keeps a spreadsheet from taking a name for a formula.
fn inert(name: &str) -> Cow<'_, str> {
    let is_live = name.starts_with(['\t', '\r']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    if is_live { format!("'{name}").into() } else { name.into() }
}
