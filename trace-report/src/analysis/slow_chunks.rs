//! Which chunks were slow for their shape, and in which phase.

use jiff::Timestamp;
use serde::Serialize;

use super::batches::Batch;
use super::collectives::BlameWeight;
use super::samples::{MAX_REPORT_SAMPLES, SelfTimeModels};
use crate::model::{Clock, PhaseKey, Trace};

const MAX_SLOW_CHUNKS: usize = 5;
/// A slow chunk is past both of these: a share of its expected time, and standard deviations.
const SLOW_SHARE: f64 = 0.25;
const SLOW_DEVIATIONS: f64 = 4.0;

/// A chunk that took much longer than others of its shape.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SlowChunk {
    /// Its step.
    pub step: u64,
    /// When it began.
    pub time: Option<Timestamp>,
    /// Whether it was a rank's first, which loads kernels and fills caches.
    pub is_first: bool,
    /// Its new tokens, decodes included.
    pub new_tokens: u64,
    /// Its longest prefix.
    pub prefix_tokens: u64,
    /// The clock behind every time here.
    pub clock: Clock,
    /// Its time, as a mean over ranks.
    pub ms: f64,
    /// What its shape usually takes.
    pub expected_ms: f64,
    /// The phase most to blame. `chunk.total` stands for time that no probe covers.
    pub phase: String,
    /// The rank on which that phase was slow.
    pub rank: u32,
    /// How much more self time than usual the phase took there.
    pub excess_ms: f64,
}

struct Outlier<'a> {
    batch: &'a Batch<'a>,
    ms: f64,
    expected_ms: f64,
}

/// How much more self time than usual a phase took on a rank.
struct Excess {
    key: PhaseKey,
    rank: u32,
    ms: f64,
}

/// Those that lost the most time first.
pub(crate) fn slow_chunks(trace: &Trace, models: &SelfTimeModels<'_>) -> Vec<SlowChunk> {
    let samples = models.samples;
    let Some((key, totals)) = samples.chunk_total() else { return Vec::new() };
    let Some(model) = samples.model(totals, MAX_REPORT_SAMPLES, |sample| sample.total_ms) else {
        return Vec::new();
    };
    let limit = 1.0 + SLOW_SHARE.max(SLOW_DEVIATIONS * model.noise);
    let mut outliers = Vec::new();
    for sample in totals {
        let ms = f64::from(sample.total_ms);
        let expected_ms = model.expected_ms(&samples.shape(sample));
        if expected_ms > 0.0 && ms > limit * expected_ms {
            outliers.push(Outlier { batch: samples.batches[sample.batch as usize], ms, expected_ms });
        }
    }
    outliers.sort_by(|a, b| (b.ms - b.expected_ms).total_cmp(&(a.ms - a.expected_ms)));
    let explain = |&Outlier { batch, ms, expected_ms }: &Outlier<'_>| {
        let culprit = culprit(trace, models, batch, key.clock())?;
        let chunk = batch.chunk();
        Some(SlowChunk {
            step: chunk.step,
            time: batch.parts[0].recording.time_of(chunk.start_ns()),
            is_first: batch.parts[0].recording.is_first(chunk),
            new_tokens: chunk.shape.tokens as u64,
            prefix_tokens: chunk.shape.longest_prefix,
            clock: key.clock(),
            ms,
            expected_ms,
            phase: trace.phase(culprit.key).into(),
            rank: culprit.rank,
            excess_ms: culprit.ms,
        })
    };
    outliers.iter().take(MAX_SLOW_CHUNKS).filter_map(explain).collect()
}

fn culprit(trace: &Trace, models: &SelfTimeModels<'_>, batch: &Batch<'_>, clock: Clock) -> Option<Excess> {
    let shape = batch.chunk().shape;
    let mut excesses = Vec::new();
    for part in &batch.parts {
        for cost in part.chunk.costs.iter().filter(|cost| cost.key.clock() == clock) {
            let usual_ms = models.of(cost.key).map_or(0.0, |model| model.expected_ms(&shape).max(0.0));
            let ms = f64::from(cost.self_ms) - usual_ms;
            excesses.push(Excess { key: cost.key, rank: part.recording.rank, ms });
        }
    }
    let blame = |excess: &Excess| BlameWeight::ON_ONE_RANK.apply(trace.phase(excess.key), excess.ms);
    excesses.into_iter().max_by(|a, b| blame(a).total_cmp(&blame(b)))
}
