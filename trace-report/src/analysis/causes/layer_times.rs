//! Each phase's time in each layer, in the few chunks that keep it.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::stage::{RankChunk, Stage, StageChunk};
use crate::model::{LayerId, PhaseKey};

/// A phase in a layer, or outside all layers.
pub(super) type Cell = (PhaseKey, Option<LayerId>);

/// One chunk's own work.
pub(super) struct LayerTimes<'a, 'b> {
    pub(super) chunk: &'b StageChunk<'a>,
    pub(super) ranks: Vec<&'b RankChunk<'a>>,
    /// The cells that all those ranks have, with the time on each, in order of layer and name.
    pub(super) cells: Vec<(Cell, Vec<f64>)>,
}

/// Ranks that are known to be slow or paused are left out, since they would be slow in any layer.
pub(super) fn layer_times<'a, 'b>(stage: &'b Stage<'a>) -> Vec<LayerTimes<'a, 'b>> {
    let of_chunk = |chunk: &'b StageChunk<'a>| {
        let is_ordinary = |rank: &&RankChunk<'_>| {
            let is_whole_stage_slow = stage.slow_ranks.len() >= chunk.ranks.len();
            rank.pause.is_none() && (is_whole_stage_slow || !stage.slow_ranks.contains(&rank.rank()))
        };
        let detailed = chunk.ranks.iter().filter(|rank| !rank.part.chunk.layer_costs.is_empty());
        let ranks: Vec<_> = detailed.filter(is_ordinary).collect();
        let mut by_cell = HashMap::<Cell, (usize, Vec<f64>)>::default();
        for (place, rank) in ranks.iter().enumerate() {
            for cost in rank.part.chunk.layer_costs.iter().filter(|cost| cost.key.clock() == stage.id.clock) {
                let (holders, times) =
                    by_cell.entry((cost.key, cost.layer)).or_insert_with(|| (0, vec![f64::NAN; ranks.len()]));
                *holders += usize::from(times[place].is_nan());
                times[place] = times[place].max(0.0) + f64::from(cost.self_ms);
            }
        }
        let trace = stage.trace;
        let mut cells = BTreeMap::new();
        for (cell @ (key, layer), (holders, times)) in by_cell {
            if holders == ranks.len() && !trace.is_collective(key) {
                cells.insert((layer.map(|layer| trace.layer(layer)), trace.phase(key)), (cell, times));
            }
        }
        (!cells.is_empty()).then(|| LayerTimes { chunk, ranks, cells: cells.into_values().collect() })
    };
    stage.warm_chunks().filter_map(|(_, chunk)| of_chunk(chunk)).collect()
}
