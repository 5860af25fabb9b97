//! Reads a recording's rows a second time, whole, since a trace does not keep them.

use std::io;

use trace_runtime::__private::schema::key;

use crate::model::{LineRange, Recording, Trace};
use crate::progress::Meter;
use crate::row::json::{self, Object};
use crate::source::{Blocks, lines};

/// Each row has the rank that the trace knows its recording by.
pub(crate) fn for_each_row(
    trace: &Trace,
    recording: &Recording,
    mut visit: impl FnMut(Object) -> io::Result<()>,
) -> io::Result<()> {
    let all_lines =
        || Some(recording.line_ranges.iter().map(|range| range.lines.clone().count() as u64).sum());
    let meter = Meter::start(format!("exporting rank {}", recording.rank), all_lines);
    for range in &recording.line_ranges {
        for_each_line(trace, range, |line| {
            meter.advance(1);
            // A line that cannot be read is among the problems already.
            let Ok(mut row) = json::object(line) else { return Ok(()) };
            if row.get(key::RANK).and_then(|rank| rank.as_u64()) != recording.written_rank.map(u64::from) {
                return Ok(());
            }
            row.insert(key::RANK.into(), recording.rank.into());
            visit(row)
        })?;
    }
    Ok(())
}

fn for_each_line(
    trace: &Trace,
    range: &LineRange,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let file = &trace.files[range.file];
    if !trace.source.is_file(file) {
        let cause = "an export reads it twice, and it is a pipe or has just expired; export from a copy";
        return Err(io::Error::other(format!("{}: {cause}", file.display())));
    }
    let mut blocks = Blocks::open_part(&*trace.source, file, range.bytes.clone(), &Meter::default())?;
    let mut block = Vec::new();
    let mut number = 0;
    while number < *range.lines.end() && blocks.next_into(&mut block) {
        for line in lines(&block) {
            number += 1;
            if range.lines.contains(&number) {
                visit(line)?;
            }
        }
    }
    Ok(())
}
