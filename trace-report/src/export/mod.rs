//! Writes a trace's rows for other tools. A trace does not keep its rows, so the files are read again.

mod alignment;
mod perfetto;
mod stacking;
mod tables;

use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Map, Value};

use crate::model::{Chunk, Recording, Trace};
use crate::row::json;
use crate::source::{Blocks, lines};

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
}

type Object = Map<String, Value>;

/// A row that the filter keeps.
struct Selected<'a> {
    /// Its recording's place in the trace.
    place: usize,
    recording: &'a Recording,
    chunk: Option<&'a Chunk>,
    phase: String,
    row: Object,
}

impl Trace {
    /// Writes the rows that the filter keeps. Gaps are always kept.
    pub fn export(&self, format: Format, out: &mut impl Write) -> io::Result<()> {
        match format {
            Format::Perfetto => perfetto::write(self, out),
            Format::Jsonl => tables::write_jsonl(self, out),
            Format::Csv => tables::write_csv(self, out),
        }
    }

    /// The files that were read.
    pub fn files(&self) -> &[std::path::PathBuf] {
        &self.files
    }

    fn for_each_row<'a>(&'a self, mut visit: impl FnMut(Selected<'a>) -> io::Result<()>) -> io::Result<()> {
        let is_kept = |(_, recording): &(usize, &Recording)| self.filter.keeps_rank(recording.rank);
        for (place, recording) in self.recordings.iter().enumerate().filter(is_kept) {
            let by_identity: HashMap<_, _> =
                recording.chunks.iter().map(|chunk| (&*chunk.identity, chunk)).collect();
            let chunk_of = |row: &Object| match row.get("step").or(row.get("pt_step")).and_then(Value::as_u64)
            {
                Some(step) => recording
                    .chunks
                    .binary_search_by_key(&step, |chunk| chunk.step)
                    .ok()
                    .map(|at| &recording.chunks[at]),
                None => by_identity.get(&*identity(row)?).copied(),
            };
            self.for_each_row_of(recording, |row| {
                let (phase, chunk) =
                    (row.get("phase").and_then(Value::as_str).unwrap_or_default().to_owned(), chunk_of(&row));
                let is_selected =
                    chunk.map_or(self.filter.keeps_spans_outside_chunks(), |chunk| chunk.is_selected);
                let is_kept = match &*phase {
                    "trace.gap" => true,
                    "chunk.begin" | "chunk.end" => is_selected,
                    _ => {
                        is_selected
                            && !phase.is_empty()
                            && !phase.starts_with("trace.")
                            && self.filter.keeps_phase(&phase)
                    }
                };
                if is_kept { visit(Selected { place, recording, chunk, phase, row }) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    fn for_each_row_of(
        &self,
        recording: &Recording,
        mut visit: impl FnMut(Object) -> io::Result<()>,
    ) -> io::Result<()> {
        for range in &recording.line_ranges {
            let path = &self.files[range.file];
            if !path.is_file() {
                let cause =
                    "an export reads it twice, and it is a pipe or has just expired; export from a copy";
                return Err(io::Error::other(format!("{}: {cause}", path.display())));
            }
            let (mut blocks, mut block, mut number) = (Blocks::open(path)?, Vec::new(), 0);
            while number < *range.lines.end() && blocks.next_into(&mut block) {
                for line in lines(&block) {
                    number += 1;
                    // A line that cannot be read is among the problems already.
                    let row = range.lines.contains(&number).then(|| json::object(line).ok()).flatten();
                    let is_own =
                        |row: &Object| row.get("rank").is_some_and(|rank| *rank == recording.written_rank);
                    if let Some(mut row) = row.filter(is_own) {
                        row.insert("rank".into(), recording.rank.into());
                        visit(row)?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn identity(row: &Object) -> Option<String> {
    let members: Vec<_> = serde_json::from_value(row.get("members")?.clone()).ok()?;
    Some(crate::row::identity(&members)).filter(|identity| !identity.is_empty())
}

/// A value as it stands in a cell or a track's name.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
