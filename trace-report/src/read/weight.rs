//! About how many bytes of memory each thing takes while it is held and analysed. The figures are measured peaks.

use foldhash::HashMap;

use crate::model::{Chunk, Recording};

/// What is analysed at one time, of a trace that need not be held whole.
pub(super) const PORTION: u64 = 40 << 20;

pub(super) const MEMBER: u64 = 700;
pub(super) const REQUEST_ROW: u64 = 400;
/// One that waits for the rest of its chunk, or is in none.
pub(super) const HELD_SPAN: u64 = 250;

/// Without its members.
pub(super) fn of_chunk(chunk: &Chunk) -> u64 {
    let evidence = if chunk.evidence.is_some() { 100 } else { 0 };
    let lists =
        size_of_val(&*chunk.costs) + size_of_val(&*chunk.collective_calls) + size_of_val(&*chunk.layer_costs);
    (size_of::<Chunk>() + 220 + evidence + lists * 5 / 4) as u64
}

/// The times of one phase are copied into one list, to find their percentiles.
pub(crate) fn of_percentiles(recordings: &[Recording]) -> u64 {
    let mut counts = HashMap::<_, usize>::default();
    for ((key, _), stats) in recordings.iter().flat_map(|recording| &recording.phase_stats) {
        *counts.entry(key).or_default() += stats.times.len();
    }
    (counts.into_values().max().unwrap_or(0) * size_of::<f64>()) as u64
}
