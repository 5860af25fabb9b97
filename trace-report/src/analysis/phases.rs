//! Where the time went: by phase, and by phase within each layer and rank.

use std::collections::BTreeMap;

use serde::Serialize;
use trace_runtime::__private::schema::phase::is_collective;

use crate::model::{Clock, Layer, PhaseKey, PhaseStats, Recording, Trace};
use crate::statistics::{percent, percentile};

/// One phase on one clock.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PhaseSummary {
    /// The phase's name.
    pub phase: String,
    /// The clock behind every time here.
    pub clock: Clock,
    /// How many spans there are.
    pub count: usize,
    /// How many of them failed.
    pub failed: usize,
    /// Their time. A span inside another of the same phase is not added again.
    pub total_ms: f64,
    /// The part of their time that no child on the same clock covers.
    pub self_ms: f64,
    /// Their time as a share of `chunk.total` on the same clock, if there is any.
    pub chunk_percent: Option<f64>,
    /// The median span.
    pub median_ms: f64,
    /// The 95th percentile.
    pub p95_ms: f64,
}

/// The phases of one layer, over all ranks.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct LayerPhases {
    /// The layer.
    pub layer: Layer,
    /// Costliest first.
    pub phases: Vec<PhaseSummary>,
}

/// The phases of one rank.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RankPhases {
    /// The rank.
    pub rank: u32,
    /// Costliest first.
    pub phases: Vec<PhaseSummary>,
}

/// One rank's own work in one layer.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct HeatCell {
    /// The layer.
    pub layer: Layer,
    /// The rank.
    pub rank: u32,
    /// The clock.
    pub clock: Clock,
    /// Self time outside collectives, in which the other ranks make up for a slow one by waiting.
    pub own_ms: f64,
}

/// The spans of one phase in one layer on one rank.
struct Entry<'a> {
    key: PhaseKey,
    layer: Option<Layer>,
    rank: u32,
    stats: &'a PhaseStats,
}

/// A trace's selected spans, in an order that does not depend on hashing, so that sums repeat exactly.
pub(crate) struct PhaseTable<'a> {
    trace: &'a Trace,
    entries: Vec<Entry<'a>>,
}

impl<'a> PhaseTable<'a> {
    pub(crate) fn new(trace: &'a Trace) -> Self {
        let mut entries = Vec::new();
        for recording in trace.selected() {
            for (&(key, layer), stats) in &recording.phase_stats {
                if trace.shows(key) {
                    let layer = layer.map(|layer| trace.layer(layer));
                    entries.push(Entry { key, layer, rank: recording.rank, stats });
                }
            }
        }
        let name = |entry: &Entry<'_>| (entry.key.clock(), trace.phase(entry.key));
        entries.sort_by(|a, b| (name(a), &a.layer, a.rank).cmp(&(name(b), &b.layer, b.rank)));
        Self { trace, entries }
    }

    /// Each phase, with its stats in every layer and rank.
    pub(crate) fn by_key(&self) -> impl Iterator<Item = (PhaseKey, Vec<&PhaseStats>)> {
        let groups = self.entries.chunk_by(|a, b| a.key == b.key);
        groups.map(|group| (group[0].key, group.iter().map(|entry| entry.stats).collect()))
    }

    pub(crate) fn phases(&self) -> Vec<PhaseSummary> {
        self.summarize(&Vec::from_iter(&self.entries), chunk_ms(self.trace.selected()))
    }

    pub(crate) fn by_layer(&self) -> Vec<LayerPhases> {
        let chunk_ms = chunk_ms(self.trace.selected());
        let layers = self.grouped(|entry| entry.layer.clone()).into_iter();
        layers
            .map(|(layer, entries)| LayerPhases { layer, phases: self.summarize(&entries, chunk_ms) })
            .collect()
    }

    pub(crate) fn by_rank(&self) -> Vec<RankPhases> {
        let recordings = &self.trace.recordings;
        let summarize = |(rank, entries): (u32, Vec<_>)| {
            let from = &recordings[recordings.partition_point(|recording| recording.rank < rank)..];
            let own = from.iter().take_while(|recording| recording.rank == rank);
            RankPhases { rank, phases: self.summarize(&entries, chunk_ms(own)) }
        };
        self.grouped(|entry| Some(entry.rank)).into_iter().map(summarize).collect()
    }

    pub(crate) fn layer_by_rank(&self) -> Vec<HeatCell> {
        let cell_of = |entry: &Entry<'_>| {
            if is_collective(self.trace.phase(entry.key)) {
                return None;
            }
            Some((entry.key.clock(), entry.layer.clone()?, entry.rank))
        };
        let heat = |((clock, layer, rank), entries): (_, Vec<&Entry<'_>>)| HeatCell {
            layer,
            rank,
            clock,
            own_ms: entries.iter().map(|entry| entry.stats.self_ms).sum(),
        };
        self.grouped(cell_of).into_iter().map(heat).collect()
    }

    fn grouped<G: Ord>(&self, group: impl Fn(&Entry<'_>) -> Option<G>) -> BTreeMap<G, Vec<&Entry<'a>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (group, entry) in self.entries.iter().filter_map(|entry| Some((group(entry)?, entry))) {
            groups.entry(group).or_default().push(entry);
        }
        groups
    }

    /// Costliest first.
    fn summarize(&self, entries: &[&Entry<'_>], chunk_ms: [f64; 2]) -> Vec<PhaseSummary> {
        let summarize = |entries: &[&Entry<'_>]| {
            let key = entries[0].key;
            let sum = |figure: fn(&PhaseStats) -> f64| entries.iter().map(|entry| figure(entry.stats)).sum();
            let mut times = Vec::with_capacity(entries.iter().map(|entry| entry.stats.times.len()).sum());
            entries.iter().for_each(|entry| times.extend(entry.stats.times.iter()));
            PhaseSummary {
                phase: self.trace.phase(key).into(),
                clock: key.clock(),
                count: times.len(),
                failed: entries.iter().map(|entry| entry.stats.failed).sum(),
                total_ms: sum(|stats| stats.total_ms),
                self_ms: sum(|stats| stats.self_ms),
                chunk_percent: percent(sum(|stats| stats.in_chunks_ms), chunk_ms[key.clock() as usize]),
                median_ms: percentile(&mut times, 0.5),
                p95_ms: percentile(&mut times, 0.95),
            }
        };
        let mut summaries: Vec<_> = entries.chunk_by(|a, b| a.key == b.key).map(summarize).collect();
        summaries.sort_by(|a, b| a.clock.cmp(&b.clock).then(b.total_ms.total_cmp(&a.total_ms)));
        summaries
    }
}

/// The time of the selected chunks, by clock.
pub(crate) fn chunk_ms<'a>(recordings: impl Iterator<Item = &'a Recording>) -> [f64; 2] {
    let mut sums = [0.0; 2];
    for (&(key, _), stats) in recordings.flat_map(|recording| &recording.phase_stats) {
        if key.is_chunk_total() {
            sums[key.clock() as usize] += stats.total_ms;
        }
    }
    sums
}
