//! The answer that `prefill-trace check` shows: whether a run's trace is complete.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::analysis::batches::batches;
use crate::analysis::problems::{self, Disagreements};
use crate::error::ReadError;
use crate::model::filter::Filter;
use crate::model::time::Window;
use crate::read::long::{Portions, Spool};
use crate::read::{Wanted, read_long_runs};
use crate::source::Source;

/// What a trace lacks.
#[derive(Serialize)]
pub struct Check {
    /// Whether there are no problems.
    pub complete: bool,
    /// See [`Trace::problems`](crate::Trace::problems).
    pub problems: Vec<String>,
    /// See [`Trace::omissions`](crate::Trace::omissions).
    pub omissions: Vec<String>,
}

/// Reads all of one run. The window only helps to pick that run.
pub fn read_check(
    source: Arc<dyn Source>,
    paths: &[PathBuf],
    run: Option<&str>,
    window: Window,
) -> Result<Check, ReadError> {
    let wanted = Wanted { run, window, is_one: true };
    let mut spool = Spool::default();
    let mut trace = read_long_runs(source, paths, wanted, Filter::default(), &mut spool)?.remove(0);
    let mut disagreements = Disagreements::default();
    Portions::new(&mut trace, &mut spool)?.for_chunks(|trace| disagreements.add(trace, &batches(trace)))?;
    let problems = problems::sentences_with(&trace, &disagreements);
    Ok(Check { complete: problems.is_empty(), problems, omissions: trace.omissions() })
}
