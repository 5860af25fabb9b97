//! One run, as a comparison sees it.

use std::collections::BTreeMap;

use super::paired_times::Side;
use crate::analysis::batches::AllBatches;
use crate::analysis::causes::{Cause, diagnose};
use crate::analysis::collectives::{Waits, waits};
use crate::analysis::cost::samples::{Sample, Samples};
use crate::model::{Clock, PhaseKey, Shape, Trace};

/// Two runs number their names differently, so a phase goes by its clock and its name.
pub(super) type PhaseName<'a> = (Clock, &'a str);

pub(super) struct Run<'a> {
    pub(super) samples: Samples<'a>,
    pub(super) causes: Vec<Cause>,
    pub(super) phases: BTreeMap<PhaseName<'a>, Phase>,
}

pub(super) struct Phase {
    /// An index into the samples' phases.
    index: usize,
    /// For a collective whose calls were matched across ranks.
    pub(super) split: Option<Split>,
}

pub(super) struct Split {
    pub(super) transfers: Vec<Sample>,
    /// For one chunk on one rank.
    pub(super) mean_wait_ms: f64,
}

impl<'a> Run<'a> {
    pub(super) fn new(trace: &'a Trace, batches: &'a AllBatches<'a>) -> Self {
        let samples = Samples::new(trace, batches.sampled());
        let waits = waits(trace, batches.sampled());
        let phase = |(index, (key, own)): (usize, &(PhaseKey, Vec<Sample>))| {
            ((key.clock(), trace.phase(*key)), Phase { index, split: split(&samples, &waits, *key, own) })
        };
        let phases = samples.phases.iter().enumerate().map(phase).collect();
        Self { causes: diagnose(trace, batches, &waits).causes(trace), samples, phases }
    }

    pub(super) fn side(&self, phase: &Phase) -> Side<'_> {
        Side { run: &self.samples, samples: &self.samples.phases[phase.index].1 }
    }

    pub(super) fn shapes(&self) -> Vec<Shape> {
        self.samples.batches.iter().map(|batch| batch.chunk().shape).collect()
    }

    /// The share of the chunks' time that is in the batches with these indices.
    pub(super) fn share_of_time(&self, indices: impl Iterator<Item = u32>) -> f64 {
        let times: Vec<f64> = self
            .samples
            .batches
            .iter()
            .map(|batch| batch.parts.iter().map(|part| part.total_ms()).sum())
            .collect();
        let all_ms: f64 = times.iter().sum();
        if all_ms > 0.0 { indices.fold(0.0, |sum, index| sum + times[index as usize]) / all_ms } else { 0.0 }
    }
}

/// `None` unless most of its batches were matched.
fn split(samples: &Samples<'_>, waits: &Waits, key: PhaseKey, own: &[Sample]) -> Option<Split> {
    let mut transfers = Vec::new();
    let mut matched = 0;
    let mut all_wait_ms = 0.0;
    for sample in own {
        let Some(&wait_ms) = waits.wait_ms.get(&(samples.batch_indices[sample.batch as usize], key)) else {
            transfers.push(*sample);
            continue;
        };
        matched += 1;
        // The filter may keep only ranks that waited more than most, or less. The transfer is the same on all.
        let parts = &samples.batches[sample.batch as usize].parts;
        let costs = parts.iter().flat_map(|part| &part.chunk.costs).filter(|cost| cost.key == key);
        let all_ms: f64 = costs.map(|cost| f64::from(cost.total_ms)).sum();
        let total_ms = (((all_ms - wait_ms) / parts.len() as f64) as f32).min(sample.total_ms).max(0.0);
        all_wait_ms += f64::from(sample.total_ms - total_ms);
        transfers.push(Sample { batch: sample.batch, total_ms, self_ms: total_ms.min(sample.self_ms) });
    }
    (2 * matched > own.len())
        .then(|| Split { transfers, mean_wait_ms: all_wait_ms / samples.batches.len() as f64 })
}
