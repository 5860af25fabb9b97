//! How fast phases move data, and where the GPU waits for the host.

use std::collections::BTreeMap;

use serde::Serialize;

use super::phases::PhaseTable;
use crate::model::{Clock, SizeStats, Trace};

/// A size field of a phase, over the time of the spans that have it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Throughput {
    /// The phase's name.
    pub phase: String,
    /// The clock behind the rate.
    pub clock: Clock,
    /// A field whose name ends in `bytes` or `elements`.
    pub field: String,
    /// Its values added up.
    pub total: f64,
    /// That, for each second in those spans.
    pub per_second: f64,
}

/// A phase's spans in which the GPU had no backlog, and finished as soon as the host did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct LaunchBound {
    /// The phase's name.
    pub phase: String,
    /// How many of its spans were like that.
    pub count: usize,
    /// Their share of its spans.
    pub percent: f64,
    /// Their self time on the GPU.
    pub self_ms: f64,
}

pub(crate) fn throughput(trace: &Trace) -> Vec<Throughput> {
    let mut sums = BTreeMap::<_, SizeStats>::new();
    for (&(key, field), stats) in trace.selected().flat_map(|recording| &recording.size_stats) {
        if trace.shows(key) && stats.ms > 0.0 {
            let all_ranks = sums.entry((key.clock(), trace.phase(key), &trace.names[field])).or_default();
            all_ranks.sum += stats.sum;
            all_ranks.ms += stats.ms;
        }
    }
    let mut rates = Vec::new();
    for ((clock, phase, field), SizeStats { sum, ms }) in sums {
        rates.push(Throughput {
            phase: phase.into(),
            clock,
            field: field.into(),
            total: sum,
            per_second: sum * 1e3 / ms,
        });
    }
    rates
}

/// The phases in which at least half the spans are launch-bound, costliest first.
pub(crate) fn launch_bound(trace: &Trace, table: &PhaseTable<'_>) -> Vec<LaunchBound> {
    let mut phases = Vec::new();
    for (key, stats) in table.by_key().filter(|(key, _)| !key.is_chunk_total()) {
        let count: usize = stats.iter().map(|stats| stats.launch_bound).sum();
        let all: usize = stats.iter().map(|stats| stats.times.len()).sum();
        if 2 * count >= all {
            phases.push(LaunchBound {
                phase: trace.phase(key).into(),
                count,
                percent: 100.0 * count as f64 / all as f64,
                self_ms: stats.iter().map(|stats| stats.launch_bound_self_ms).sum(),
            });
        }
    }
    phases.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));
    phases
}
