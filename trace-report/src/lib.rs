//! Reads traces and answers questions about them. Everything here returns data; the
//! `prefill-trace` command renders it. The answers serialize to that command's JSON.
//!
//! ```
//! use trace_report::{Filter, Trace};
//!
//! # let file = std::env::temp_dir().join(format!("report-doc-{}.jsonl", std::process::id()));
//! std::fs::write(&file, r#"{"phase":"indexer.topk","rank":0,"wall_ms":2.5}"#)?;
//! let report = Trace::read(&[file.clone()], None, Filter::default())?.report();
//! assert_eq!((&*report.phases[0].phase, report.phases[0].total_ms), ("indexer.topk", 2.5));
//! # std::fs::remove_file(file)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod batches;
mod collectives;
mod diff;
mod export;
mod filter;
mod fit;
mod model;
mod names;
mod omissions;
mod pairing;
mod phases;
mod plans;
mod prefix;
mod problems;
mod rates;
mod read;
mod regression;
mod repeats;
mod report;
mod request;
mod runs;
mod slow;
mod statistics;
mod watch;
mod whereabouts;

pub use collectives::{Collective, Straggler};
pub use diff::{Diff, PhaseChange, Verdict};
pub use export::Format;
pub use filter::Filter;
pub use fit::{Fit, PhaseFit, PhasePrediction, Prediction};
pub use model::{Clock, Layer, Trace};
pub use phases::{HeatCell, LayerPhases, PhaseSummary, RankPhases};
pub use plans::Plans;
pub use prefix::{PhaseCost, PrefixRange};
pub use rates::{LaunchBound, Throughput};
pub use read::ReadError;
pub use read::tail::RecentPhase;
pub use report::{Report, Skipped};
pub use request::{RequestChunk, RequestPath};
pub use runs::Leftovers;
pub use slow::{Growth, SlowChunk};
pub use watch::{RankState, RankStatus, Run, Status, StuckOn};
pub use whereabouts::{GpuPosition, LastSeen, Position};

/// What the `prefill-trace` command needs besides. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::model::is_collective;
    pub use crate::runs::catalog::written_by_descendants;
    pub use crate::runs::local_time;
    pub use crate::statistics::{median, percentile, t_quantile};
}
