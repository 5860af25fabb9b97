//! Makes a report without holding all of a long trace.

use std::path::PathBuf;
use std::sync::Arc;

use super::{ChunkFigures, Report, SLOWEST_REQUESTS, has_requests};
use crate::analysis::batches::batches;
use crate::analysis::omissions::{chunks_in_portions, requests_in_portions};
use crate::analysis::requests::explain;
use crate::analysis::requests::summary::RequestTally;
use crate::error::ReadError;
use crate::memory::return_freed_memory;
use crate::model::filter::Filter;
use crate::read::long::{Portions, Spool};
use crate::read::{Wanted, read_long_runs, unless_empty, weight};
use crate::source::Source;

/// [`Trace::report`](crate::Trace::report), in bounded memory. A trace that does not fit is judged in portions, and the report says so.
pub fn read_report(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    run: Option<&str>,
    filter: Filter,
) -> Result<Report, ReadError> {
    let wanted = Wanted { run, window: filter.window, is_one: true };
    let mut spool = Spool::default();
    let mut trace = unless_empty(read_long_runs(source, paths, wanted, filter, &mut spool)?.remove(0))?;
    let has_requests = has_requests(&trace);
    let mut portions = Portions::new(&mut trace, &mut spool)?;
    let mut chunks = ChunkFigures::default();
    let mut estimates = Vec::from_iter(chunks_in_portions(portions.for_chunks(|trace| chunks.add(trace))?));
    let mut requests = RequestTally::new(SLOWEST_REQUESTS);
    if has_requests {
        let count = portions.for_requests(|trace| {
            requests.add(explain(trace, &batches(trace), SLOWEST_REQUESTS).requests);
            Ok(())
        })?;
        estimates.extend(requests_in_portions(count));
    }
    if spool.is_used() {
        return_freed_memory();
        trace.reservation.set(weight::of_percentiles(&trace.recordings))?;
    }
    let mut report = trace.report_of(chunks, requests);
    report.omissions.splice(0..0, estimates);
    Ok(report)
}
