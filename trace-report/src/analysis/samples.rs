//! Each phase's time in each batch, which is what cost models and comparisons are made from.

use std::cell::OnceCell;
use std::cmp::Reverse;

use foldhash::HashMap;

use super::batches::Batch;
use super::regression::Model;
use crate::model::{Clock, PhaseKey, Shape, Trace};
use crate::statistics::median;

/// More would slow the report and change little.
pub(crate) const MAX_REPORT_SAMPLES: usize = 1000;

/// A phase's time in one batch, as a mean over ranks.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// An index into [`Samples::batches`].
    pub(crate) batch: u32,
    pub(crate) total_ms: f32,
    pub(crate) self_ms: f32,
}

/// The intact, selected batches, and each phase's time in those that it ran in.
pub(crate) struct Samples<'a> {
    pub(crate) batches: Vec<&'a Batch<'a>>,
    /// How many selected batches are not intact.
    pub(crate) left_out: usize,
    /// Costliest first, within each clock.
    pub(crate) phases: Vec<(PhaseKey, Vec<Sample>)>,
}

impl<'a> Samples<'a> {
    pub(crate) fn new(trace: &Trace, batches: &'a [Batch<'a>]) -> Self {
        let selected = batches.iter().filter(|batch| batch.is_kept(trace));
        let (batches, damaged): (Vec<_>, Vec<_>) = selected.partition(|batch| batch.is_intact());
        let mut phases = HashMap::<PhaseKey, Vec<Sample>>::default();
        for (batch, index) in batches.iter().zip(0..) {
            let ranks = batch.kept_chunks(trace).count() as f32;
            for cost in batch.kept_chunks(trace).flat_map(|chunk| &chunk.costs) {
                let total_ms = cost.total_ms / ranks;
                let self_ms = cost.self_ms / ranks;
                let samples = phases.entry(cost.key).or_default();
                match samples.last_mut() {
                    Some(sample) if sample.batch == index => {
                        sample.total_ms += total_ms;
                        sample.self_ms += self_ms;
                    }
                    _ => samples.push(Sample { batch: index, total_ms, self_ms }),
                }
            }
        }
        let mut phases = Vec::from_iter(phases);
        phases.sort_by_cached_key(|(key, samples)| {
            let total: f64 = samples.iter().map(|sample| f64::from(sample.total_ms)).sum();
            // Floats that are not negative sort like their bits.
            (key.clock(), Reverse(total.to_bits()), trace.phase(*key))
        });
        Self { batches, left_out: damaged.len(), phases }
    }

    pub(crate) fn shape(&self, sample: &Sample) -> Shape {
        self.batches[sample.batch as usize].chunk().shape
    }

    /// That of the clock which timed the most chunks.
    pub(crate) fn chunk_total(&self) -> Option<&(PhaseKey, Vec<Sample>)> {
        let totals = self.phases.iter().filter(|(key, _)| key.is_chunk_total());
        totals.max_by_key(|(key, samples)| (samples.len(), key.clock() == Clock::Cuda))
    }

    pub(crate) fn median_chunk_tokens(&self) -> f64 {
        median(self.batches.iter().map(|batch| batch.chunk().shape.prefill_tokens))
    }

    /// A cost model from at most `limit` of the samples.
    pub(crate) fn model(
        &self,
        samples: &[Sample],
        limit: usize,
        time: impl Fn(&Sample) -> f32,
    ) -> Option<Model> {
        // A fixed stride could fall in step with prompts of one length, and see only one prefix.
        let chosen = fastrand::Rng::with_seed(1).choose_multiple(samples, limit.min(samples.len()));
        let shapes: Vec<_> = chosen.iter().map(|sample| self.shape(sample)).collect();
        let times: Vec<_> = chosen.iter().map(|sample| f64::from(time(sample))).collect();
        Model::fit(&shapes, &times)
    }
}

/// Each phase's model of self time, fitted when it is first needed.
pub(crate) struct SelfTimeModels<'a> {
    pub(crate) samples: &'a Samples<'a>,
    models: HashMap<PhaseKey, (&'a [Sample], OnceCell<Option<Model>>)>,
}

impl<'a> SelfTimeModels<'a> {
    pub(crate) fn new(samples: &'a Samples<'a>) -> Self {
        let models = samples.phases.iter().map(|(key, own)| (*key, (&own[..], OnceCell::new()))).collect();
        Self { samples, models }
    }

    pub(crate) fn of(&self, key: PhaseKey) -> Option<&Model> {
        let (own, model) = self.models.get(&key)?;
        model.get_or_init(|| self.samples.model(own, MAX_REPORT_SAMPLES, |sample| sample.self_ms)).as_ref()
    }
}
