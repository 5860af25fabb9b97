//! How the times of pipeline stages add up.
//!
//! Stages that overlap fully take a prompt's chunks at the pace of the slowest. Stages that do not take each
//! chunk one after another.

use std::collections::BTreeMap;

use crate::analysis::batches::Batch;
use crate::analysis::requests::life::Lives;
use crate::analysis::requests::timeline::Timeline;
use crate::model::Trace;
use crate::statistics::median;

/// From 0 to 1, by how soon each chunk of a prompt ended after the one before. `None` if no prompt had two in a row.
pub(super) fn overlap(trace: &Trace, batches: &[Batch<'_>]) -> Option<f64> {
    let timeline = Timeline::new(trace, batches);
    let mut shares = Vec::new();
    for life in Lives::new(trace, &timeline).all {
        for [earlier, later] in life.pieces.array_windows() {
            let batch = &batches[later.batch];
            let follows = batch.chunk().step.checked_sub(batches[earlier.batch].chunk().step) == Some(1);
            let Some((earlier_ns, later_ns)) = earlier.end_ns.zip(later.end_ns) else { continue };
            let period_ms = later_ns.saturating_sub(earlier_ns) as f64 / 1e6;
            let times = stage_times(trace, batch);
            let serial_ms: f64 = times.values().sum();
            let slowest_ms = times.into_values().fold(0.0, f64::max);
            let is_usable = batch.is_intact() && batch.is_selected() && !batch.is_captured();
            if follows && is_usable && serial_ms > slowest_ms {
                shares.push((serial_ms - period_ms) / (serial_ms - slowest_ms));
            }
        }
    }
    (!shares.is_empty()).then(|| median(shares).clamp(0.0, 1.0))
}

fn stage_times(trace: &Trace, batch: &Batch<'_>) -> BTreeMap<Option<u32>, f64> {
    let mut times = BTreeMap::<_, f64>::new();
    for part in &batch.parts {
        let ms = times.entry(part.recording.pipeline_stage()).or_default();
        *ms = part.busy_ms(trace).max(*ms);
    }
    times
}

/// How much of each stage's time a prompt waits for: all of the slowest's, and at least one chunk of each other's.
pub(super) fn weights(stage_ms: &[f64], chunks: f64, overlap: f64) -> Vec<f64> {
    let slowest = (0..stage_ms.len()).max_by(|&a, &b| stage_ms[a].total_cmp(&stage_ms[b]));
    let weight = |stage| if Some(stage) == slowest { 1.0 } else { 1.0 - overlap + overlap / chunks };
    (0..stage_ms.len()).map(weight).collect()
}
