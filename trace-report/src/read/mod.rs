//! Turns files into a trace.
//!
//! `seek` finds the parts of the files that the filter needs. `scan` parses a file's lines on several threads, `route` sends each row to its recording, `gather`
//! holds a chunk's spans until all have come, and `aggregate` turns them into totals with the help of
//! `span_tree`. `by_run` then sorts the recordings into runs. `footprint` watches the memory, and
//! `long` lets some answers do with a part of a trace in it at a time.

mod aggregate;
pub(crate) mod aliases;
mod by_run;
mod detailed;
mod flat;
mod footprint;
mod gather;
pub(crate) mod long;
mod members;
mod pieces;
pub(crate) mod reread;
mod route;
mod scan;
mod seek;
pub(crate) mod selection;
mod span_tree;
mod unsampled;
pub(crate) mod weight;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::ReadError;
use crate::model::Trace;
use crate::model::filter::Filter;
use crate::model::names::Names;
use crate::progress::Meter;
use crate::source::{Disk, Source, trace_files};
pub(crate) use by_run::Wanted;
use by_run::{Inputs, OneRun};
use long::Spool;
use pieces::{Piece, bytes_to_read};
use route::{Found, Router};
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
    unless_empty(read_runs(source, paths, wanted, filter)?.remove(0))
}

pub(crate) fn unless_empty(trace: Trace) -> Result<Trace, ReadError> {
    match selection::why_empty(&trace) {
        Some(cause) => Err(ReadError::EmptySelection(cause)),
        None => Ok(trace),
    }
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
    filter: Filter,
) -> Result<Vec<Trace>, ReadError> {
    read(source, paths, wanted, filter, None)
}

/// The same, but their chunks and request rows may be in the spool, from which only `Portions` can show them.
pub(crate) fn read_long_runs(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    wanted: Wanted<'_>,
    filter: Filter,
    spool: &mut Spool,
) -> Result<Vec<Trace>, ReadError> {
    read(source, paths, wanted, filter, Some(spool))
}

fn read(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    wanted: Wanted<'_>,
    mut filter: Filter,
    mut spool: Option<&mut Spool>,
) -> Result<Vec<Trace>, ReadError> {
    let files = trace_files(&*source, paths)?;
    filter.aliased = aliases::aliased_requests(&*source, &files, &filter);
    let names = Mutex::default();
    let inputs = Inputs { source: &*source, paths, files: &files };
    let Found { mut recordings, damage, mut reservation } =
        read_needed(&inputs, &filter, &names, spool.as_deref_mut())?;
    match spool.filter(|spool| spool.is_used()) {
        Some(spool) => recordings.iter_mut().try_for_each(|recording| spool.keep_only_ends(recording))?,
        None => {
            recordings.iter_mut().for_each(|recording| detailed::choose(&mut recording.chunks));
            reservation.raise_to(weight::of_percentiles(&recordings))?;
        }
    }
    if recordings.is_empty() {
        let cause = damage.first().map(|damage| format!(" ({damage})"));
        return Err(ReadError::NoRows(cause.unwrap_or_default()));
    }
    if !wanted.window.is_all_time() && recordings.iter().all(|recording| recording.unix_offset_ns.is_none()) {
        let cause =
            "these rows have no trace.open or pt_time, and so no time of day; leave out --since and --until";
        return Err(ReadError::EmptySelection(cause.into()));
    }
    let runs = by_run::choose(recordings, &damage, wanted, &inputs)?;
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
            own_ns: 0..u64::MAX,
            reservation: std::mem::take(&mut reservation),
        };
    Ok(runs.into_iter().map(trace).collect())
}

/// At least the rows that the filter needs.
fn read_needed(
    inputs: &Inputs<'_>,
    filter: &Filter,
    names: &Mutex<Names>,
    mut spool: Option<&mut Spool>,
) -> Result<Found, ReadError> {
    if let Some(mut seeker) = Seeker::new(inputs.source, inputs.files, filter) {
        for _ in 0..seek::MAX_TRIES {
            let Some(pieces) = seeker.pieces() else { break };
            let found = read_pieces(inputs, pieces, Router::new(filter, names, spool.as_deref_mut()))?;
            if sufficiency::is_enough(&found.recordings, filter, seeker.margin, spool.as_deref_mut())? {
                return Ok(found);
            }
            seeker.widen();
            if let Some(spool) = &mut spool {
                **spool = Spool::default();
            }
        }
    }
    read_pieces(inputs, BTreeMap::new(), Router::new(filter, names, spool))
}

/// A file that has no pieces is read whole.
fn read_pieces(
    inputs: &Inputs<'_>,
    mut pieces: BTreeMap<usize, Vec<Piece>>,
    mut router: Router<'_>,
) -> Result<Found, ReadError> {
    let meter = Meter::start("reading", || bytes_to_read(inputs.source, inputs.files, &pieces));
    for (index, file) in inputs.files.iter().enumerate() {
        let pieces = pieces.remove(&index).unwrap_or_else(|| vec![Piece::WHOLE]);
        match router.read_file(inputs.source, index, file, pieces, &meter) {
            // A live server has just deleted its oldest segment.
            Err(ReadError::Unreadable { cause, .. })
                if cause.kind() == ErrorKind::NotFound && !inputs.paths.contains(file) => {}
            outcome => outcome?,
        }
    }
    Ok(router.finish())
}
