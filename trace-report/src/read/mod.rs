//! Turns files into a trace, in one pass.
//!
//! `scan` parses a file's lines on several threads, `route` sends each row to its recording, `gather`
//! holds a chunk's spans until all have come, and `aggregate` turns them into totals with the help of
//! `span_tree`. `one_run` then keeps the recordings of one run.

mod aggregate;
mod flat;
mod gather;
mod one_run;
pub(crate) mod reread;
mod route;
mod scan;
mod selection;
mod span_tree;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{ReadError, unreadable};
use crate::model::Trace;
use crate::model::filter::Filter;
use crate::source::{Blocks, Disk, Source, trace_files};
use one_run::{Inputs, OneRun};
use route::Router;

impl Trace {
    /// Reads files, which may be gzip or zstd, and the trace files of folders. If they hold several
    /// runs, `run` must pick one by its name, by its number in the list that the error gives, or as `latest`.
    pub fn read(paths: &[PathBuf], run: Option<&str>, filter: Filter) -> Result<Self, ReadError> {
        read_trace(Arc::new(Disk), paths, run, filter)
    }
}

/// [`Trace::read`], from any source.
pub fn read_trace(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    run: Option<&str>,
    filter: Filter,
) -> Result<Trace, ReadError> {
    let files = trace_files(&*source, paths)?;
    let names = Mutex::default();
    let mut router = Router::new(&filter, &names);
    for (index, file) in files.iter().enumerate() {
        match Blocks::open(&*source, file) {
            // A live server has just deleted its oldest segment.
            Err(error) if error.kind() == ErrorKind::NotFound && !paths.contains(file) => {}
            opened => router.read_file(index, file, opened.map_err(unreadable(file))?)?,
        }
    }
    let (recordings, damage) = router.finish();
    if recordings.is_empty() {
        let cause = damage.first().map(|damage| format!(" ({damage})"));
        return Err(ReadError::NoRows(cause.unwrap_or_default()));
    }
    let inputs = Inputs { source: &*source, paths, files: &files };
    let OneRun { recordings, expected_ranks, is_renumbered, damage } =
        one_run::choose(recordings, damage, run, &inputs)?;
    let names = names.into_inner().unwrap_or_else(PoisonError::into_inner);
    let trace = Trace { recordings, expected_ranks, is_renumbered, damage, source, files, names, filter };
    match selection::why_empty(&trace) {
        Some(cause) => Err(ReadError::EmptySelection(cause)),
        None => Ok(trace),
    }
}
