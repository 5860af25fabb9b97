//! Reads traces and answers questions about them. Everything here returns data; the
//! `prefill-trace` command renders it.

#![warn(missing_docs)]

mod collectives;
mod flat;
mod model;
mod phases;
mod prefix;
mod problems;
mod read;
mod report;
mod row;
mod runs;

pub use collectives::Straggler;
pub use model::{Clock, Trace};
pub use phases::{PhaseSummary, percentile};
pub use prefix::{PhaseCost, PrefixRange};
pub use read::ReadError;
pub use report::{Report, Skipped};
