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
//!
//! # Internals
//!
//! Each module imports only those that are listed after it.
//!
//! | Module | Its job |
//! |---|---|
//! | `follow` | Follows live traces for the service, and gives each request and incident once |
//! | `judge` | Decides what stands out in an answer, and who is to blame |
//! | `report`, `check`, `requests`, `fit`, `diff`, `export`, `watch`, `kernels` | The answers, one for each command |
//! | `stream` | Selects rows line by line, for the service |
//! | `spelling` | Parses the values of filters |
//! | `analysis` | Measures a trace: problems, batches, requests, phases, collectives, cost models, causes |
//! | `read` | Turns files into a trace |
//! | `runs` | Tells the runs in a folder apart, and how each process ended |
//! | `row` | Parses one line |
//! | `model` | A trace in memory |
//! | `source` | Where files and flight rings come from |
//! | `memory` | Refuses what would not fit |
//! | `error`, `progress`, `statistics` | What all the others use |

#![warn(missing_docs)]

mod analysis;
mod check;
mod diff;
mod error;
mod export;
mod fit;
mod follow;
mod judge;
mod kernels;
mod memory;
mod model;
mod progress;
mod read;
mod report;
mod requests;
mod row;
mod runs;
mod source;
mod spelling;
mod statistics;
mod stream;
mod watch;

pub use analysis::causes::slow_chunks::SlowChunk;
pub use analysis::causes::{Cause, CauseKind};
pub use analysis::collectives::{Collective, Straggler};
pub use analysis::cost::limits::Limit;
pub use analysis::cost::regimes::Axis;
pub use analysis::coverage::Uncovered;
pub use analysis::growth::Growth;
pub use analysis::phases::{HeatCell, LayerPhases, PhaseSummary, RankPhases};
pub use analysis::prefix::{PhaseCost, PrefixRange};
pub use analysis::rates::{LaunchBound, Throughput};
pub use analysis::request_path::{RequestChunk, RequestPath};
pub use analysis::requests::summary::{Percentiles, RequestSummary};
pub use analysis::requests::{Part, Parts, Request, RequestState, Stretch, WaitedBehind};
pub use analysis::setup::{Setup, SetupChange};
pub use diff::{Diff, PhaseChange, Served, Unlike, Verdict, Workload, WorkloadVerdict};
pub use error::{ReadError, UnreachableHost};
pub use export::Format;
pub use fit::{Fit, PhaseFit, PhasePrediction, Prediction};
pub use kernels::{Device, Kernel, KernelKind, Kernels, KernelsError, KindTotal, PhaseKernels, RankKernels};
pub use model::filter::Filter;
pub use model::last_seen::{GpuPosition, LastSeen, Position};
pub use model::plans::Plans;
pub use model::time::Window;
pub use model::{Clock, Layer, Trace};
pub use report::{FirstTokens, Report, Skipped};
pub use requests::Requests;
pub use runs::Leftovers;
pub use runs::tail::RecentPhase;
pub use watch::{RankState, RankStatus, Run, Status, StuckOn};

/// What the `prefill-trace` command needs besides. It may change in any release.
#[doc(hidden)]
pub mod __private {
    /// What goes into the service's store.
    pub mod kept {
        pub use crate::export::excerpt::Selection;
        pub use crate::export::intake::{IntakeError, Transform, take_in};
    }

    /// Live traces.
    pub mod follow {
        pub use crate::follow::{
            Checkpoint, Files, Follower, FollowerOptions, Incident, IncidentKind, Look, Served, Start,
        };
    }

    /// OpenTelemetry's messages and variables.
    pub mod otlp {
        pub use crate::export::otlp::encoding::OtlpEncoding;
        pub use crate::export::otlp::messages::{Resource, ResourceSpans, Span};
        pub use crate::export::otlp::resource::{StatedResource, otel_pairs, otel_variable};
        pub use crate::export::otlp::spans::part_name;
    }

    pub use crate::analysis::problems::lasting_problems;
    pub use crate::check::{Check, read_check};
    pub use crate::judge::diff::{Conclusion, OverLimit, Reason, conclusion, is_sliver, over_limit, reasons};
    pub use crate::judge::report::{Costliest, Finding, Health, findings};
    pub use crate::judge::requests::{largest_part, notable_blame, notable_unseen_wait};
    pub use crate::judge::status::{Alert, alerts};
    pub use crate::model::filter::SHORT_HASH_DIGITS;
    pub use crate::model::time::unix_ns;
    pub use crate::model::time::{local_time, zone_name};
    pub use crate::progress::show_progress;
    pub use crate::read::{read_trace, source_of};
    pub use crate::report::read_report;
    pub use crate::requests::{all_requests, read_requests};
    pub use crate::runs::catalog::written_by_descendants;
    pub use crate::runs::survey::{Survey, is_served_name};
    pub use crate::source::{Digest, Disk, FilePart, PathInfo, PathKind, Source, TailDigest, ensure_reached};
    pub use crate::statistics::{median, percentile, t_quantile};
    pub use crate::stream::{
        MAX_LINE_BYTES, RowFilter, for_each_block, may_be_a_trace, may_have_rows_since, open_as_text,
        trace_files_now,
    };
    pub use crate::watch::{STALL_AFTER, list_runs, read_status};

    /// The values of filters, as people type them.
    pub mod spelling {
        pub use crate::spelling::{amount, range, time, window};
    }
}
