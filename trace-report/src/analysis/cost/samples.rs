//! Each phase's time in each batch, which is what cost models and comparisons are made from.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use trace_runtime::__private::schema::phase::RECEIVE;

use super::like_chunks::LikeChunks;
use super::pace::Pace;
use super::paths::Paths;
use super::regimes::{Regime, Regimes};
use super::regression::Model;
use super::{Point, some_of};
use crate::analysis::batches::{Batch, Part};
use crate::model::{Clock, PhaseKey, Shape, Trace};
use crate::statistics::median;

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
    trace: &'a Trace,
    pub(crate) batches: Vec<&'a Batch<'a>>,
    /// Where each is among those that this was made from.
    pub(crate) batch_indices: Vec<usize>,
    /// How many selected batches are not intact.
    pub(crate) left_out: usize,
    /// How many a kernel capture slowed.
    pub(crate) captured: usize,
    /// Costliest first, within each clock.
    pub(crate) phases: Vec<(PhaseKey, Vec<Sample>)>,
    division: OnceCell<Division>,
}

/// What keeps one formula from holding for all the batches.
pub(crate) struct Division {
    pub(crate) paths: Paths,
    pub(crate) pace: Option<Pace>,
    pub(crate) regimes: Regimes,
    /// That of a chunk of the median size at the longest prefix, which a longer prompt stays in.
    main_regime: Regime,
}

impl<'a> Samples<'a> {
    pub(crate) fn new(trace: &'a Trace, batches: &'a [Batch<'a>]) -> Self {
        Self::of_ranks(trace, batches, |part| trace.filter.keeps_rank(part.recording.rank))
    }

    /// Those of one pipeline stage, without its waits for the stage before.
    pub(crate) fn of_stage(trace: &'a Trace, batches: &'a [Batch<'a>], stage: Option<u32>) -> Self {
        let mut samples = Self::of_ranks(trace, batches, |part| part.recording.pipeline_stage() == stage);
        let waits = Vec::from_iter(samples.phases.extract_if(.., |(key, _)| trace.phase(*key) == RECEIVE));
        for (key, totals) in samples.phases.iter_mut().filter(|(key, _)| key.is_chunk_total()) {
            for wait in
                waits.iter().filter(|(own, _)| own.clock() == key.clock()).flat_map(|(_, waits)| waits)
            {
                if let Ok(index) = totals.binary_search_by_key(&wait.batch, |total| total.batch) {
                    totals[index].total_ms -= wait.total_ms;
                }
            }
        }
        samples
    }

    fn of_ranks(trace: &'a Trace, all: &'a [Batch<'a>], is_wanted: impl Fn(&Part<'_>) -> bool) -> Self {
        let is_kept = |part: &&Part<'_>| part.chunk.is_selected && is_wanted(part);
        let selected = (0..all.len()).filter(|&index| all[index].parts.iter().any(|part| is_kept(&part)));
        let (captured, ordinary): (Vec<_>, Vec<_>) = selected.partition(|&index| all[index].is_captured());
        let (batch_indices, damaged): (Vec<_>, Vec<_>) =
            ordinary.into_iter().partition(|&index| all[index].is_intact());
        let batches: Vec<_> = batch_indices.iter().map(|&index| &all[index]).collect();
        let mut phases = HashMap::<PhaseKey, Vec<Sample>>::default();
        for (batch, index) in batches.iter().zip(0..) {
            let parts = batch.parts.iter().filter(is_kept);
            let ranks = parts.clone().count() as f32;
            for cost in parts.flat_map(|part| &part.chunk.costs) {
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
        Self {
            trace,
            batches,
            batch_indices,
            left_out: damaged.len(),
            captured: captured.len(),
            phases,
            division: OnceCell::new(),
        }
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

    pub(crate) fn max_prefix_tokens(&self) -> u64 {
        self.batches.iter().map(|batch| batch.chunk().shape.longest_prefix).max().unwrap_or(0)
    }

    pub(crate) fn division(&self) -> &Division {
        self.division.get_or_init(|| {
            let paths = Paths::new(self.trace, self.batches.iter().copied());
            let point =
                |batch: &&Batch<'_>| Point { shape: batch.chunk().shape, path: paths.of(batch), ms: 0.0 };
            let mut points: Vec<_> = self.batches.iter().map(point).collect();
            for total in self.chunk_total().iter().flat_map(|(_, totals)| totals) {
                points[total.batch as usize].ms = total.total_ms.into();
            }
            let pace = Pace::find(&points, &LikeChunks::new(points.iter().copied()));
            if let Some(pace) = &pace {
                points.iter_mut().enumerate().for_each(|(index, point)| point.ms /= pace.at(index));
            }
            let regimes = Regimes::find(&points);
            let main_regime =
                regimes.of_shape(&Shape::of(self.max_prefix_tokens(), self.median_chunk_tokens()));
            Division { paths, pace, regimes, main_regime }
        })
    }

    pub(crate) fn regime(&self, sample: &Sample) -> Regime {
        self.division().regimes.of_point[sample.batch as usize]
    }

    /// A phase's cost model in the main regime. If it does not run there, in the regime where it runs most.
    pub(crate) fn model(&self, samples: &[Sample], limit: usize, time: fn(&Sample) -> f32) -> Option<Model> {
        let mut counts = BTreeMap::<Regime, usize>::new();
        for sample in samples {
            *counts.entry(self.regime(sample)).or_default() += 1;
        }
        let main_regime = self.division().main_regime;
        let (regime, _) = counts.into_iter().max_by_key(|&(regime, count)| (regime == main_regime, count))?;
        self.model_in(regime, samples, limit, time)
    }

    /// A cost model from at most `limit` of the samples in a regime, at the pace that the run began with.
    pub(crate) fn model_in(
        &self,
        regime: Regime,
        samples: &[Sample],
        limit: usize,
        time: fn(&Sample) -> f32,
    ) -> Option<Model> {
        let point = |sample: &Sample| {
            let pace = self.division().pace.as_ref().map_or(1.0, |pace| pace.at(sample.batch as usize));
            Point { shape: self.shape(sample), path: 0, ms: f64::from(time(sample)) / pace }
        };
        let inside = samples.iter().filter(|sample| self.regime(sample) == regime);
        Model::of_points(&some_of(inside.map(point), limit))
    }
}
