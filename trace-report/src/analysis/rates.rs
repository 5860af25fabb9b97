//! How fast phases move data, and where the GPU waits for the host.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::phases::Cells;
use crate::model::{Clock, Trace};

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

impl Trace {
    pub(crate) fn throughput(&self) -> Vec<Throughput> {
        let mut sums = BTreeMap::<_, (f64, f64)>::new();
        for (&(key, field), amount) in self.selected().flat_map(|recording| &recording.size_stats) {
            if self.shows(key) && amount.ms > 0.0 {
                let sum = sums.entry((key.clock(), self.phase(key), &self.names[field])).or_default();
                *sum = (sum.0 + amount.sum, sum.1 + amount.ms);
            }
        }
        let rate = |((clock, phase, field), (total, ms)): ((_, &str, &str), (f64, f64))| Throughput {
            phase: phase.into(),
            clock,
            field: field.into(),
            total,
            per_second: total * 1e3 / ms,
        };
        sums.into_iter().map(rate).collect()
    }

    /// Phases in which at least half the spans are, costliest first.
    pub(crate) fn launch_bound(&self, cells: &Cells<'_>) -> Vec<LaunchBound> {
        let mut phases = Vec::new();
        for (key, cells) in cells.by_key().filter(|(key, _)| !key.is_chunk_total()) {
            let (count, all) =
                cells.clone().fold((0, 0), |sum, cell| (sum.0 + cell.launch_bound, sum.1 + cell.times.len()));
            phases.extend((2 * count >= all).then(|| LaunchBound {
                phase: self.phase(key).into(),
                count,
                percent: 100.0 * count as f64 / all as f64,
                self_ms: cells.map(|cell| cell.launch_bound_self_ms).sum(),
            }));
        }
        phases.sort_by(|a, b| b.self_ms.total_cmp(&a.self_ms));
        phases
    }
}
