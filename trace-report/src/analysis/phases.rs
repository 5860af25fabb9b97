//! Where the time went: by phase, and by phase within each layer and rank.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::{Clock, Layer, PhaseKey, PhaseStats, Recording, Trace, is_collective};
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

struct Entry<'a> {
    key: PhaseKey,
    layer: Option<Layer>,
    rank: u32,
    cell: &'a PhaseStats,
}

/// A trace's selected cells, in an order that does not depend on hashing, so that sums repeat exactly.
pub(crate) struct Cells<'a> {
    trace: &'a Trace,
    entries: Vec<Entry<'a>>,
}

impl<'a> Cells<'a> {
    pub(crate) fn new(trace: &'a Trace) -> Self {
        let entries_of = |recording: &'a Recording| {
            recording.phase_stats.iter().filter(|((key, _), _)| trace.shows(*key)).map(
                |(&(key, layer), cell)| Entry {
                    key,
                    layer: layer.map(|layer| trace.layer(layer)),
                    rank: recording.rank,
                    cell,
                },
            )
        };
        let mut entries: Vec<_> = trace.selected().flat_map(entries_of).collect();
        let name = |entry: &Entry<'_>| (entry.key.clock(), trace.phase(entry.key));
        entries.sort_by(|a, b| (name(a), &a.layer, a.rank).cmp(&(name(b), &b.layer, b.rank)));
        Self { trace, entries }
    }

    /// Each phase's cells.
    pub(crate) fn by_key(
        &self,
    ) -> impl Iterator<Item = (PhaseKey, impl Iterator<Item = &PhaseStats> + Clone)> {
        let groups = self.entries.chunk_by(|a, b| a.key == b.key);
        groups.map(|group| (group[0].key, group.iter().map(|entry| entry.cell)))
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
        let place = |entry: &Entry<'_>| {
            let is_own = !is_collective(self.trace.phase(entry.key));
            Some((entry.key.clock(), entry.layer.clone().filter(|_| is_own)?, entry.rank))
        };
        let heat = |((clock, layer, rank), entries): (_, Vec<&Entry<'_>>)| HeatCell {
            layer,
            rank,
            clock,
            own_ms: entries.iter().map(|entry| entry.cell.self_ms).sum(),
        };
        self.grouped(place).into_iter().map(heat).collect()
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
            let (key, sum) = (entries[0].key, |part: fn(&PhaseStats) -> f64| {
                entries.iter().map(|entry| part(entry.cell)).sum()
            });
            let mut times = entries.iter().map(|entry| &entry.cell.times[..]).collect::<Vec<_>>().concat();
            PhaseSummary {
                phase: self.trace.phase(key).into(),
                clock: key.clock(),
                count: times.len(),
                failed: entries.iter().map(|entry| entry.cell.failed).sum(),
                total_ms: sum(|cell| cell.total_ms),
                self_ms: sum(|cell| cell.self_ms),
                chunk_percent: percent(sum(|cell| cell.in_chunks_ms), chunk_ms[key.clock() as usize]),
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
    for (&(key, _), cell) in recordings.flat_map(|recording| &recording.phase_stats) {
        sums[key.clock() as usize] += if key.is_chunk_total() { cell.total_ms } else { 0.0 };
    }
    sums
}
