//! Turns files into a trace, in one pass.
//!
//! `source` gives blocks of lines, `scan` parses them on several threads into `row`s, `route` sends
//! each row to its recording, `gather` holds a chunk's spans until all have come, and `settle` then
//! turns them into totals.

mod flat;
mod gather;
mod head;
mod one_run;
pub(crate) mod own_rows;
pub(crate) mod parse;
mod route;
pub(crate) mod row;
mod scan;
mod settle;
pub(crate) mod source;
pub(crate) mod tail;
mod values;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use trace_runtime::__private::FORMAT;

use crate::filter::Filter;
use crate::model::Trace;
use one_run::OneRun;
use route::Router;

/// Why no trace could be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ReadError {
    #[error("cannot read {}: {cause}; give a trace file, or a folder of them", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{} holds no .jsonl file; give the folder that PREFILL_TRACE_DIR named, and check that the engine \
         ran with PREFILL_TRACE=1",
        .0.display()
    )]
    NoFiles(PathBuf),
    #[error("found no trace rows{0}; give the prefill-r*.jsonl files that a traced engine wrote")]
    NoRows(String),
    #[error("{} has format {found}, and this version reads up to {FORMAT}; upgrade prefill-trace", path.display())]
    NewerFormat { path: PathBuf, found: u64 },
    #[error("{} line {line} is past a limit: {limit}", path.display())]
    PastLimit { path: PathBuf, line: u64, limit: String },
    #[error("{problem}; choose one with --run:\n{choices}")]
    WhichRun { problem: String, choices: String },
    #[error("{0}")]
    EmptySelection(String),
}

pub(crate) fn unreadable(path: &Path) -> impl Fn(io::Error) -> ReadError {
    move |cause| ReadError::Unreadable { path: path.into(), cause }
}

impl Trace {
    /// Reads files, which may be gzip or zstd, and the trace files of folders. If they hold several
    /// runs, `run` must pick one by its name, by its number in the list that the error gives, or as `latest`.
    pub fn read(paths: &[PathBuf], run: Option<&str>, filter: Filter) -> Result<Self, ReadError> {
        let (files, names) = (source::trace_files(paths)?, Mutex::default());
        let mut router = Router::new(&filter, &names);
        for (number, path) in files.iter().enumerate() {
            match source::Blocks::open(path) {
                // A live server has just deleted its oldest segment.
                Err(error) if error.kind() == io::ErrorKind::NotFound && !paths.contains(path) => {}
                blocks => router.read_file(number, path, blocks.map_err(unreadable(path))?)?,
            }
        }
        let (recordings, damage) = router.finish();
        if recordings.is_empty() {
            return Err(ReadError::NoRows(
                damage.first().map(|damage| format!(" ({})", damage.problem)).unwrap_or_default(),
            ));
        }
        let OneRun { recordings, expected_ranks, is_renumbered, damage } =
            one_run::choose(recordings, damage, run, &files, paths)?;
        let names = names.into_inner().unwrap_or_else(PoisonError::into_inner);
        let trace = Self { recordings, expected_ranks, is_renumbered, damage, files, names, filter };
        trace.refuse_empty_selection().map(|()| trace)
    }
}
