//! Turns files into a trace.
//!
//! `seek` finds the parts of the files that the filter needs. `scan` parses a file's lines on several threads, `route` sends each row to its recording, `gather`
//! holds a chunk's spans until all have come, and `aggregate` turns them into totals with the help of
//! `span_tree`. `by_run` then sorts the recordings into runs.

mod aggregate;
pub(crate) mod aliases;
mod by_run;
mod detailed;
mod flat;
mod gather;
mod members;
mod pieces;
pub(crate) mod reread;
mod route;
mod scan;
mod seek;
pub(crate) mod selection;
mod span_tree;
mod unsampled;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::ReadError;
use crate::model::filter::Filter;
use crate::model::names::Names;
use crate::model::time::Window;
use crate::model::{Damage, Recording, Trace};
use crate::source::{Disk, Source, trace_files};
pub(crate) use by_run::Wanted;
use by_run::{Inputs, OneRun};
use pieces::Piece;
use route::Router;
use seek::{Seeker, sufficiency};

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
    let wanted = Wanted { run, window: filter.window, is_one: true };
    let trace = read_runs(source, paths, wanted, filter)?.remove(0);
    match selection::why_empty(&trace) {
        Some(cause) => Err(ReadError::EmptySelection(cause)),
        None => Ok(trace),
    }
}

/// All of one run. The window only helps to pick that run.
pub fn read_whole_run(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    run: Option<&str>,
    window: Window,
) -> Result<Trace, ReadError> {
    let wanted = Wanted { run, window, is_one: true };
    Ok(read_runs(source, paths, wanted, Filter::default())?.remove(0))
}

/// Where a trace was read from, and an export reads it again.
pub fn source_of(trace: &Trace) -> &dyn Source {
    &*trace.source
}

/// Oldest first. There is at least one.
pub(crate) fn read_runs(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    wanted: Wanted<'_>,
    mut filter: Filter,
) -> Result<Vec<Trace>, ReadError> {
    let files = trace_files(&*source, paths)?;
    filter.aliased = aliases::aliased_requests(&*source, &files, &filter);
    let names = Mutex::default();
    let inputs = Inputs { source: &*source, paths, files: &files };
    let (recordings, damage) = read_needed(&inputs, &filter, &names)?;
    if recordings.is_empty() {
        let cause = damage.first().map(|damage| format!(" ({damage})"));
        return Err(ReadError::NoRows(cause.unwrap_or_default()));
    }
    if !wanted.window.is_all_time() && recordings.iter().all(|recording| recording.unix_offset_ns.is_none()) {
        let cause =
            "these rows have no trace.open or pt_time, and so no time of day; leave out --since and --until";
        return Err(ReadError::EmptySelection(cause.into()));
    }
    let runs = by_run::choose(recordings, &damage, wanted, &filter, &inputs)?;
    let names = Arc::new(names.into_inner().unwrap_or_else(PoisonError::into_inner));
    let files: Arc<[_]> = files.into();
    let trace =
        |OneRun { run, number, recordings, front_ends, expected_ranks, is_renumbered, damage }| Trace {
            run,
            number,
            recordings,
            front_ends,
            expected_ranks,
            is_renumbered,
            damage,
            source: source.clone(),
            files: files.clone(),
            names: names.clone(),
            filter: filter.clone(),
        };
    Ok(runs.into_iter().map(trace).collect())
}

/// The recordings, with at least the rows that the filter needs, and what was wrong with the files.
fn read_needed(
    inputs: &Inputs<'_>,
    filter: &Filter,
    names: &Mutex<Names>,
) -> Result<(Vec<Recording>, Vec<Damage>), ReadError> {
    if let Some(mut seeker) = Seeker::new(inputs.source, inputs.files, filter) {
        for _ in 0..seek::MAX_TRIES {
            let Some(pieces) = seeker.pieces() else { break };
            let (recordings, damage) = read_pieces(inputs, pieces, filter, names)?;
            if sufficiency::is_enough(&recordings, filter, seeker.margin) {
                return Ok((recordings, damage));
            }
            seeker.widen();
        }
    }
    read_pieces(inputs, BTreeMap::new(), filter, names)
}

/// A file that has no pieces is read whole.
fn read_pieces(
    inputs: &Inputs<'_>,
    mut pieces: BTreeMap<usize, Vec<Piece>>,
    filter: &Filter,
    names: &Mutex<Names>,
) -> Result<(Vec<Recording>, Vec<Damage>), ReadError> {
    let mut router = Router::new(filter, names);
    for (index, file) in inputs.files.iter().enumerate() {
        let pieces = pieces.remove(&index).unwrap_or_else(|| vec![Piece::WHOLE]);
        match router.read_file(inputs.source, index, file, pieces) {
            // A live server has just deleted its oldest segment.
            Err(ReadError::Unreadable { cause, .. })
                if cause.kind() == ErrorKind::NotFound && !inputs.paths.contains(file) => {}
            outcome => outcome?,
        }
    }
    Ok(router.finish())
}
