//! Turns files into a trace, in one pass.
//!
//! `source` gives blocks of lines, `scan` parses them on several threads into `row`s, `route` sends
//! each row to its recording, `gather` holds a chunk's spans until all have come, and `aggregate` then
//! turns them into totals.

mod aggregate;
mod flat;
mod gather;
mod one_run;
mod route;
mod scan;
mod selection;

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::error::{ReadError, unreadable};
use crate::model::Trace;
use crate::model::filter::Filter;
use crate::source;
use one_run::OneRun;
use route::Router;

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
