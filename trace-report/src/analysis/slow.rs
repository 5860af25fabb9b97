//! What the report learns from cost models: which phases grow with the prefix, and which chunks were
//! slow for their shape.

use std::cell::OnceCell;

use serde::Serialize;

use crate::analysis::batches::{Batch, Sample, Samples};
use crate::analysis::regression::Model;
use crate::model::{Clock, Cost, PhaseKey, Trace, is_collective};

/// More would slow the report and change little.
const MAX_SAMPLES: usize = 1000;
const MAX_GROWING_PHASES: usize = 12;
const MAX_SLOW_CHUNKS: usize = 5;
/// A slow chunk is past both of these: a share of its expected time, and standard deviations.
const SLOW_SHARE: f64 = 0.25;
const SLOW_DEVIATIONS: f64 = 4.0;

/// A phase whose self time surely grows with the prefix.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Growth {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// What 100,000 more tokens of prefix add, in a chunk of the median size on a rank.
    pub self_ms_per_100k_prefix: f64,
}

/// A chunk that took much longer than others of its shape.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct SlowChunk {
    /// Its step.
    pub step: u64,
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

/// Each phase's model of self time, fitted when it is first needed.
pub(crate) struct Models<'a> {
    trace: &'a Trace,
    samples: &'a Samples<'a>,
    models: foldhash::HashMap<PhaseKey, (&'a [Sample], OnceCell<Option<Model>>)>,
}

impl<'a> Models<'a> {
    pub(crate) fn new(trace: &'a Trace, samples: &'a Samples<'a>) -> Self {
        Self {
            trace,
            samples,
            models: samples.phases.iter().map(|(key, own)| (*key, (&own[..], OnceCell::new()))).collect(),
        }
    }

    fn of(&self, key: PhaseKey) -> Option<&Model> {
        let (own, model) = self.models.get(&key)?;
        model.get_or_init(|| self.samples.model(own, MAX_SAMPLES, |sample| sample.self_ms)).as_ref()
    }

    /// Fastest first.
    pub(crate) fn growth(&self) -> Vec<Growth> {
        let self_ms = |own: &[Sample]| own.iter().map(|sample| f64::from(sample.self_ms)).sum::<f64>();
        let shown = self.samples.phases.iter().filter(|(key, _)| self.trace.shows(*key));
        let mut costliest: Vec<_> = shown.map(|(key, own)| (*key, self_ms(own))).collect();
        costliest.sort_by(|a, b| b.1.total_cmp(&a.1));
        let chunk_tokens = self.samples.median_chunk_tokens();
        let growth = |&(key, _): &(PhaseKey, f64)| {
            let model = self.of(key)?;
            // Twice the margin, since a dozen phases are looked at. Rounding gives even a constant a slope.
            let slope = model
                .per_100k_prefix(chunk_tokens)
                .filter(|slope| slope.value > 2.0 * slope.margin + 1e-3)?;
            Some(Growth {
                phase: self.trace.phase(key).into(),
                clock: key.clock(),
                self_ms_per_100k_prefix: slope.value,
            })
        };
        let mut growing: Vec<_> = costliest.iter().take(MAX_GROWING_PHASES).filter_map(growth).collect();
        growing.sort_by(|a, b| {
            a.clock.cmp(&b.clock).then(b.self_ms_per_100k_prefix.total_cmp(&a.self_ms_per_100k_prefix))
        });
        growing
    }

    /// Those that lost the most time first.
    pub(crate) fn slow_chunks(&self) -> Vec<SlowChunk> {
        let Some((key, totals)) = self.samples.chunk_total() else { return Vec::new() };
        let Some(model) = self.samples.model(totals, MAX_SAMPLES, |sample| sample.total_ms) else {
            return Vec::new();
        };
        let timed = totals.iter().map(|sample| {
            (sample, f64::from(sample.total_ms), model.expected_ms(&self.samples.shape(sample)))
        });
        let limit = 1.0 + SLOW_SHARE.max(SLOW_DEVIATIONS * model.noise);
        let mut slow: Vec<_> =
            timed.filter(|&(_, ms, expected)| expected > 0.0 && ms > limit * expected).collect();
        slow.sort_by(|a, b| (b.1 - b.2).total_cmp(&(a.1 - a.2)));
        let explain = |&(sample, ms, expected_ms): &(&Sample, f64, f64)| {
            let batch = self.samples.batches[sample.batch as usize];
            let ((culprit, rank, excess_ms), chunk) = (self.culprit(batch, key.clock())?, batch.chunk());
            Some(SlowChunk {
                step: chunk.step,
                is_first: batch.parts[0].0.is_first(chunk),
                new_tokens: chunk.shape.tokens as u64,
                prefix_tokens: chunk.shape.longest_prefix,
                clock: key.clock(),
                ms,
                expected_ms,
                phase: self.trace.phase(culprit).into(),
                rank,
                excess_ms,
            })
        };
        slow.iter().take(MAX_SLOW_CHUNKS).filter_map(explain).collect()
    }

    fn culprit(&self, batch: &Batch<'_>, clock: Clock) -> Option<(PhaseKey, u32, f64)> {
        let excess = |(rank, cost): (u32, &Cost)| {
            let usual =
                self.of(cost.key).map_or(0.0, |model| model.expected_ms(&batch.chunk().shape).max(0.0));
            (cost.key, rank, f64::from(cost.self_ms) - usual)
        };
        // Other ranks wait in a collective for as long as the slow one is slow elsewhere.
        let blame = |&(key, _, ms): &(PhaseKey, u32, f64)| {
            if is_collective(self.trace.phase(key)) { ms / 2.0 } else { ms }
        };
        let costs = batch
            .parts
            .iter()
            .flat_map(|(recording, chunk)| chunk.costs.iter().map(|cost| (recording.rank, cost)));
        costs
            .filter(|(_, cost)| cost.key.clock() == clock)
            .map(excess)
            .max_by(|a, b| blame(a).total_cmp(&blame(b)))
    }
}
