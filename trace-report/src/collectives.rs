//! Which rank keeps the others waiting.
//!
//! Ranks leave a collective together, so the one that arrived last has the shortest span. That
//! span is the transfer, and the rest of every other rank's is waiting. No clocks need aligning.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Span, Trace};

/// Some ranks may leave these before others have arrived.
const ONE_SIDED: [&str; 6] = ["broadcast", "send", "recv", "scatter", "gather", "reduce"];

/// A rank that arrived last at some collectives.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Straggler {
    /// The late rank.
    pub rank: u32,
    /// How long the other ranks waited for it, added up.
    pub caused_wait_ms: f64,
}

impl Trace {
    /// Worst first.
    pub(crate) fn stragglers(&self) -> Vec<Straggler> {
        let mut meetings = BTreeMap::<_, BTreeMap<u32, Vec<&Span>>>::new();
        for recording in &self.recordings {
            for span in &recording.spans {
                let kind = span.phase.strip_prefix("collective.").filter(|kind| !ONE_SIDED.contains(kind));
                let chunk = span.step.map(|step| &recording.chunks[&step].identity);
                if let (Some(kind), Some(chunk)) = (kind, chunk.filter(|identity| !identity.is_empty())) {
                    let group = span.group.as_deref();
                    // Pipeline stages share their chunks, but each has its own tensor-parallel group.
                    let stage = recording
                        .position_in("pp")
                        .filter(|_| group.is_none_or(|name| !name.starts_with("pp")));
                    let ranks = meetings.entry((chunk, kind, group, stage, span.clock)).or_default();
                    ranks.entry(recording.rank).or_default().push(span);
                }
            }
        }
        let mut caused = BTreeMap::<u32, f64>::new();
        for ranks in meetings.values_mut() {
            ranks.values_mut().for_each(|spans| spans.sort_by_key(|span| span.host_start_ns));
            let count = ranks.values().map(Vec::len).max().unwrap_or(0);
            // With a span missing, the rest would be paired wrongly.
            if ranks.values().any(|spans| spans.len() != count) {
                continue;
            }
            for order in 0..count {
                let times = || ranks.iter().map(|(&rank, spans)| (rank, spans[order].ms));
                if let Some((late, transfer)) = times().min_by(|a, b| a.1.total_cmp(&b.1)) {
                    *caused.entry(late).or_default() += times().map(|(_, ms)| ms - transfer).sum::<f64>();
                }
            }
        }
        let late = caused.into_iter().filter(|&(_, ms)| ms > 0.0);
        let mut stragglers: Vec<_> =
            late.map(|(rank, caused_wait_ms)| Straggler { rank, caused_wait_ms }).collect();
        stragglers.sort_by(|a, b| b.caused_wait_ms.total_cmp(&a.caused_wait_ms));
        stragglers
    }
}
