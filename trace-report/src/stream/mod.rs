//! Selects rows line by line, in memory that does not grow with the trace. It is for those who want the rows
//! themselves, even as they are written.

mod files;
mod output;
mod selection;

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use foldhash::HashMap;
use serde_json::json;
use trace_runtime::__private::schema::key;

use crate::error::ReadError;
use crate::model::control::{Identity, Open};
use crate::model::filter::Filter;
use crate::model::names::Interner;
use crate::read::aliases::aliased_requests;
use crate::row::{Body, Fault, Row, parse};
use crate::source::{Source, lines};
use files::trace_files_of_any;
pub use files::{for_each_block, may_be_a_trace, may_have_rows_since, open_as_text, trace_files_now};
use output::Output;
use selection::{Phases, Selector, WantedRun};

/// The longest line that is read.
pub const MAX_LINE_BYTES: usize = crate::source::MAX_LINE_BYTES;

/// The phase of a row that stands for lines which could not be read.
const UNREAD: &str = "trace.unread";

/// Writes the rows that a filter keeps as JSON lines. Each also gets its `run`, `pt_recording` and `pt_time`.
pub struct RowFilter {
    filter: Filter,
    run: WantedRun,
    output: Output,
    selectors: Vec<Selector>,
    by_identity: HashMap<Identity, usize>,
    /// Where each rank's rows go, for each file. `None` for a copy of a segment that was already read.
    routes: HashMap<PathBuf, HashMap<Option<u32>, Option<usize>>>,
}

impl RowFilter {
    /// With `fields`, rows keep only those keys, and a row that has none of them is left out.
    pub fn new(filter: Filter, fields: Vec<String>) -> Self {
        Self {
            filter,
            run: WantedRun::All,
            output: Output::new(fields),
            selectors: Vec::new(),
            by_identity: HashMap::default(),
            routes: HashMap::default(),
        }
    }

    /// Keeps only the runs of a name, the run of a number, or `latest`.
    pub fn keep_run(&mut self, source: &dyn Source, paths: &[PathBuf], run: &str) -> Result<(), ReadError> {
        self.run = WantedRun::find(source, paths, run, self.filter.window)?;
        Ok(())
    }

    /// Looks through the files for the other names of the filter's request.
    pub fn find_aliases(&mut self, source: &dyn Source, paths: &[PathBuf]) {
        self.filter.aliased = aliased_requests(source, &trace_files_now(source, paths), &self.filter);
    }

    /// Writes the rows that these paths hold now. The outer error is that of `out`.
    pub fn write_all(
        &mut self,
        source: &dyn Source,
        paths: &[PathBuf],
        out: &mut dyn Write,
    ) -> io::Result<Result<(), ReadError>> {
        let files = match trace_files_of_any(source, paths) {
            Ok(files) => files,
            Err(error) => return Ok(Err(error)),
        };
        self.find_aliases(source, paths);
        for file in files {
            let modified = source.info(&file).ok().and_then(|info| info.modified);
            if self.filter.window.since.is_some_and(|since| !may_have_rows_since(modified, since)) {
                continue;
            }
            let is_live = source.is_held(&file) == Some(true);
            let read = for_each_block(source, &file, &mut |block| {
                // A live file's last line may be half written.
                let whole_lines = memchr::memrchr(b'\n', block).map_or(0, |newline| newline + 1);
                self.write(&file, if is_live { &block[..whole_lines] } else { block }, out)
            })?;
            match read {
                // A live server has just deleted its oldest segment.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => Self::write_unread(&file, &error.to_string(), out)?,
                Ok(()) => {}
            }
            self.routes.remove(&file);
        }
        Ok(Ok(()))
    }

    /// Takes the next whole lines of a file. Those of several files may take turns.
    pub fn write(&mut self, file: &Path, block: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let names = Mutex::default();
        let mut interner = Interner::new(&names);
        let mut phases = Phases::new(&names);
        let mut routes = self.routes.remove(file).unwrap_or_default();
        let mut kept = Vec::with_capacity(2 * block.len());
        for line in lines(block).map(<[u8]>::trim_ascii) {
            let row = match parse(line, &mut interner) {
                Ok(Some(row)) => row,
                Ok(None) => continue,
                Err(fault) => {
                    Self::write_unread(file, &reason(fault), &mut kept)?;
                    continue;
                }
            };
            if let Body::Open(open) = &row.body {
                routes.insert(row.rank, self.start_segment(file, open, &mut kept)?);
            }
            let route = *routes.entry(row.rank).or_insert_with(|| self.start_flat_recording(&row));
            let Some(selector) = route.map(|index| &mut self.selectors[index]) else { continue };
            if let Some(stamp) = selector.select(&row, line, &self.filter, &mut phases) {
                self.output.write(line, &row, stamp, &mut kept);
            }
        }
        self.routes.insert(file.into(), routes);
        out.write_all(&kept)
    }

    /// Writes the row that says that something of a file is missing here.
    pub fn write_unread(file: &Path, reason: &str, out: &mut dyn Write) -> io::Result<()> {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        writeln!(out, "{}", json!({ key::PHASE: UNREAD, "file": name, key::REASON: reason }))
    }

    fn start_segment(&mut self, file: &Path, open: &Open, out: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let next = self.selectors.len();
        // With no start time, two files cannot be known to be one recording.
        let index =
            if open.unix_ns > 0 { *self.by_identity.entry(open.identity()).or_insert(next) } else { next };
        if index == next {
            self.selectors.push(Selector::new(open, &self.filter, &self.run));
        }
        let selector = &mut self.selectors[index];
        let latest = selector.segments.last().copied();
        // A rank that has recorded nothing makes its file again when it learns more of its engine.
        let is_remade = !selector.has_work && selector.last_file.as_deref() == Some(file);
        if !selector.segments.insert(open.segment) && !is_remade {
            return Ok(None);
        }
        // In one file, segments may stand in any order.
        if let Some(last_file) = selector.last_file.replace(file.into()).filter(|last| last != file) {
            self.routes.remove(&last_file);
            let missing = open.segment.saturating_sub(latest.unwrap_or(0)).saturating_sub(1);
            if missing > 0 && selector.is_wanted {
                let reason = format!("the {missing} segment(s) before it were deleted before they were read");
                Self::write_unread(file, &reason, out)?;
            }
        }
        Ok(Some(index))
    }

    fn start_flat_recording(&mut self, row: &Row) -> Option<usize> {
        self.selectors.push(Selector::of_flat_rows(row.rank, &self.filter));
        Some(self.selectors.len() - 1)
    }
}

fn reason(fault: Fault) -> String {
    match fault {
        Fault::Torn => "a line is torn".into(),
        Fault::NotARow(cause) => format!("a line is no row: {cause}"),
        Fault::NewerFormat(format) => format!("it has format {format}, which this version does not know"),
        Fault::PastLimit(limit) => limit,
    }
}
