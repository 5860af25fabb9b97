//! How much of the chunks' time no phase explains.

use std::collections::BTreeMap;

use serde::Serialize;

use super::phases::chunk_ms;
use crate::model::names::Name;
use crate::model::{Clock, PhaseKey, Trace};
use crate::statistics::percent;

/// The chunks' time that is in no phase, by where it is. A filter on phases does not change it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Uncovered {
    /// The GPU's, if it timed any chunk.
    pub clock: Clock,
    /// The share of `chunk.total` that the times below add up to.
    pub percent: f64,
    /// In no span at all.
    pub chunk_ms: f64,
    /// Only in a `layer` span.
    pub layer_ms: f64,
    /// Only in a `graph.replay` span.
    pub graph_replay_ms: f64,
}

/// `None` if no chunk was timed.
pub(crate) fn uncovered(trace: &Trace) -> Option<Uncovered> {
    let totals = chunk_ms(trace.selected());
    let clock = [Clock::Cuda, Clock::Host].into_iter().find(|&clock| totals[clock as usize] > 0.0)?;
    let [chunk_ms, layer_ms, graph_replay_ms] = [Name::CHUNK_TOTAL, Name::LAYER, Name::GRAPH_REPLAY]
        .map(|phase| uncovered_ms(trace, PhaseKey::new(phase, clock)));
    let percent = percent(chunk_ms + layer_ms + graph_replay_ms, totals[clock as usize])?;
    Some(Uncovered { clock, percent, chunk_ms, layer_ms, graph_replay_ms })
}

fn uncovered_ms(trace: &Trace, wanted: PhaseKey) -> f64 {
    // In order, so that the sum repeats exactly.
    let mut by_layer = BTreeMap::<_, f64>::new();
    for (&(key, layer), stats) in trace.selected().flat_map(|recording| &recording.phase_stats) {
        if key == wanted {
            *by_layer.entry(layer.map(|layer| trace.layer(layer))).or_default() += stats.uncovered_ms;
        }
    }
    by_layer.values().fold(0.0, |sum, ms| sum + ms)
}
