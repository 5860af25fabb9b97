//! Compares each layer with the layers of its kind, which are those that have the same phases.
//!
//! If every such layer of a pipeline stage is slow, it is the stage's ranks that are.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use trace_runtime::__private::schema::phase::COMPILED_PIECE;

use super::CauseKind;
use super::layer_times::layer_times;
use super::ledger::{Ledger, Loss};
use super::stage::Stage;
use crate::model::{Layer, LayerId, PhaseKey, Trace};
use crate::statistics::{lower_median, median, percentile};

const MIN_SAMPLES: usize = 5;
/// A slow layer's phase takes this many times as long as the slowest of the others', and this much more of a layer.
const MIN_FACTOR: f64 = 1.35;
const MIN_SHARE_OF_LAYER: f64 = 0.2;
/// If more than one layer in this many is slow, they are a kind of their own that no phase tells apart.
const LAYERS_PER_SLOW_ONE: usize = 10;
/// A layer that falls this much further behind at long contexts attends to more tokens than the others do.
const MAX_RISE_WITH_CONTEXT: f64 = 1.2;
const MIN_STAGE_FACTOR: f64 = 1.25;

/// One phase of one layer, beside that phase in the other layers of its kind.
struct Row {
    layer: LayerId,
    /// An index into the replica's stages.
    stage: usize,
    /// By batch.
    ms: BTreeMap<usize, f64>,
    /// Its time over the median layer's, in order of the chunks' contexts.
    ratios: Vec<f64>,
}

impl Row {
    fn level(&self) -> f64 {
        median(self.ratios.iter().copied())
    }
}

/// One phase in all the layers of one kind, in order of layer.
struct Table {
    key: PhaseKey,
    rows: Vec<Row>,
    /// The phase's share of the time of such a layer.
    share_of_layer: f64,
    starts_the_model: bool,
    has_varied_contexts: bool,
}

pub(super) fn charge(stages: &[Stage<'_>], ledger: &mut Ledger) {
    let mut by_replica = BTreeMap::<_, Vec<_>>::new();
    for stage in stages.iter().filter(|stage| stage.id.is_sampled) {
        by_replica.entry((stage.id.replica, stage.id.clock)).or_default().push(stage);
    }
    for stages in by_replica.values() {
        let mut tables = tables(stages);
        for (index, stage) in stages.iter().enumerate().filter(|_| stages.len() > 1) {
            if charge_slow_stage(stage, index, &tables, ledger) {
                tables.iter_mut().for_each(|table| table.rows.retain(|row| row.stage != index));
            }
        }
        for table in &tables {
            for (row, factor) in slow_rows(stages[0].trace, table) {
                let stage = stages[row.stage];
                let share = share_of_phase(stage, table.key, [row]) * (1.0 - 1.0 / factor);
                for (_, chunk) in stage.warm_chunks() {
                    let loss = Loss::new(
                        CauseKind::SlowLayer,
                        share * chunk.typical_self_ms(table.key),
                        stage.id,
                        chunk,
                    );
                    ledger.add(Loss {
                        phase: Some(table.key),
                        layer: Some(row.layer),
                        factor: Some(factor),
                        ..loss
                    });
                }
            }
        }
    }
}

fn tables(stages: &[&Stage<'_>]) -> Vec<Table> {
    let trace = stages[0].trace;
    let mut rows = HashMap::<(PhaseKey, LayerId, usize), BTreeMap<usize, f64>>::default();
    let mut contexts = BTreeMap::new();
    for (index, stage) in stages.iter().enumerate() {
        for times in layer_times(stage) {
            contexts.insert(times.chunk.batch, times.chunk.shape.context());
            for ((key, layer), ms) in times.cells {
                let Some(layer) = layer else { continue };
                rows.entry((key, layer, index)).or_default().insert(times.chunk.batch, lower_median(ms));
            }
        }
    }
    let mut kinds = HashMap::<(LayerId, usize), BTreeSet<&str>>::default();
    for &(key, layer, stage) in rows.keys() {
        kinds.entry((layer, stage)).or_default().insert(trace.phase(key));
    }
    let mut by_kind = BTreeMap::<_, BTreeMap<&str, (PhaseKey, Vec<Row>)>>::new();
    for ((key, layer, stage), ms) in rows {
        let of_kind = by_kind.entry(&kinds[&(layer, stage)]).or_default();
        let (_, rows) = of_kind.entry(trace.phase(key)).or_insert((key, Vec::new()));
        rows.push(Row { layer, stage, ms, ratios: Vec::new() });
    }

    let has_varied_contexts = contexts.values().zip(contexts.values().skip(1)).any(|(a, b)| a != b);
    let mut tables = Vec::new();
    for phases in by_kind.into_values() {
        let typical_ms = |rows: &[Row]| median(rows.iter().map(|row| row.ms.values().sum()));
        let layer_ms: f64 = phases.values().map(|(_, rows)| typical_ms(rows)).sum();
        for (key, mut rows) in phases.into_values() {
            rows.sort_by_cached_key(|row| (row.stage, trace.layer(row.layer)));
            set_ratios(&mut rows, &contexts);
            let share_of_layer = typical_ms(&rows) / layer_ms;
            let starts_the_model = trace.layer(rows[0].layer) == Layer::Number(0);
            rows.retain(|row| row.ratios.len() >= MIN_SAMPLES);
            tables.push(Table { key, rows, share_of_layer, starts_the_model, has_varied_contexts });
        }
    }
    tables
}

fn set_ratios(rows: &mut [Row], contexts: &BTreeMap<usize, f64>) {
    let mut batches = Vec::from_iter(contexts);
    batches.sort_by(|a, b| a.1.total_cmp(b.1));
    for (batch, _) in batches {
        let Some(times) = rows.iter().map(|row| row.ms.get(batch).copied()).collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let middle_ms = median(times.iter().copied());
        if middle_ms > 0.0 {
            rows.iter_mut().zip(times).for_each(|(row, ms)| row.ratios.push(ms / middle_ms));
        }
    }
}

/// Each with how many times as long it takes as the layers that are most like it.
fn slow_rows<'a>(trace: &Trace, table: &'a Table) -> Vec<(&'a Row, f64)> {
    let mut ranked: Vec<_> = table.rows.iter().enumerate().map(|(place, row)| (row.level(), place)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let most = (ranked.len() / LAYERS_PER_SLOW_ONE).max(1).min(ranked.len().saturating_sub(2));
    let Some(count) = (1..=most).rfind(|&count| ranked[count - 1].0 >= MIN_FACTOR * ranked[count].0) else {
        return Vec::new();
    };
    let (slow, others) = ranked.split_at(count);
    // Many models open with a few layers of another kind, and a phase that holds a whole layer does not show that.
    let holds_anything = table.key.is_container() || trace.phase(table.key) == COMPILED_PIECE;
    if holds_anything && table.starts_the_model && slow.iter().all(|&(_, place)| place < count) {
        return Vec::new();
    }
    let alike: Vec<_> = others.iter().take_while(|(level, _)| level * MIN_FACTOR >= others[0].0).collect();
    let usual_ratio =
        |sample: usize| median(alike.iter().map(|(_, place)| table.rows[*place].ratios[sample]));
    let judge = |&(_, place): &(f64, usize)| {
        let row = &table.rows[place];
        let mut factors: Vec<_> =
            row.ratios.iter().enumerate().map(|(sample, ratio)| ratio / usual_ratio(sample)).collect();
        // Where no context is known to differ, the factor may rise only because the other layers waver.
        let rises_with_context = rises(&factors)
            && (table.has_varied_contexts || rises(&Vec::from_iter(row.ms.values().copied())));
        let factor = percentile(&mut factors, 0.5);
        let is_steady = percentile(&mut factors, 0.2) >= factor.sqrt() && !rises_with_context;
        let matters = (factor - 1.0) * table.share_of_layer >= MIN_SHARE_OF_LAYER;
        (is_steady && matters && factor.is_finite()).then_some((row, factor))
    };
    slow.iter().filter_map(judge).collect()
}

/// Whether the last third of the values is well above the first.
fn rises(values: &[f64]) -> bool {
    let third = values.len().div_ceil(3);
    let [first, last] =
        [&values[..third], &values[values.len() - third..]].map(|end| median(end.iter().copied()));
    last > MAX_RISE_WITH_CONTEXT * first
}

/// How much of a stage's time in a phase is in these layers.
fn share_of_phase<'a>(stage: &Stage<'_>, key: PhaseKey, rows: impl IntoIterator<Item = &'a Row>) -> f64 {
    let share = |row: &Row| {
        let shares = stage
            .chunks
            .iter()
            .filter_map(|chunk| Some(row.ms.get(&chunk.batch)? / chunk.typical_self_ms(key)));
        median(shares).min(1.0)
    };
    rows.into_iter().map(share).sum()
}

/// Whether the stage is slower than the other stages.
fn charge_slow_stage(stage: &Stage<'_>, index: usize, tables: &[Table], ledger: &mut Ledger) -> bool {
    let mut slow = Vec::new();
    for table in tables.iter().filter(|table| table.share_of_layer >= MIN_SHARE_OF_LAYER) {
        let (own, others): (Vec<_>, Vec<_>) = table.rows.iter().partition(|row| row.stage == index);
        // The slower of the others, in case some of those are of a cheaper kind.
        let usual = percentile(&mut Vec::from_iter(others.iter().map(|row| row.level())), 0.6);
        let Some(least) = own.iter().map(|row| row.level() / usual).reduce(f64::min) else { continue };
        if least >= MIN_STAGE_FACTOR {
            let factor = median(own.iter().map(|row| row.level() / usual));
            slow.push((table.key, factor, share_of_phase(stage, table.key, own) * (1.0 - 1.0 / factor)));
        }
    }
    let Some(&(key, factor, _)) = slow.iter().max_by(|a, b| a.2.total_cmp(&b.2)) else { return false };
    let phase = slow.iter().all(|(other, ..)| *other == key).then_some(key);
    // A comparison with other replicas has said so already.
    let is_known = stage.slow_ranks.len() >= stage.chunks[0].ranks.len();
    for (_, chunk) in stage.warm_chunks().filter(|_| !is_known) {
        let kind = if chunk.is_throttled() { CauseKind::GpuThrottle } else { CauseKind::SlowRank };
        let phase = phase.filter(|_| !chunk.is_throttled());
        let ms = slow.iter().map(|&(key, _, share)| share * chunk.typical_self_ms(key)).sum();
        let loss = Loss { phase, factor: Some(factor), ..Loss::new(kind, ms, stage.id, chunk) };
        chunk.ranks.iter().for_each(|rank| ledger.add(Loss { rank: Some(rank.rank()), ..loss }));
    }
    true
}
