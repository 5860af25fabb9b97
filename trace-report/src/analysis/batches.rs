//! A batch is one chunk as all the ranks of a replica ran it. Ranks wait for each other, so a batch,
//! and not a rank's chunk, is one independent measurement.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::model::{Chunk, Clock, PhaseKey, Recording, Shape, Trace};

pub(crate) struct Batch<'a> {
    /// In order of rank.
    pub(crate) parts: Vec<(&'a Recording, &'a Chunk)>,
    /// Whether every rank of its replica has it.
    pub(crate) is_everywhere: bool,
}

impl Batch<'_> {
    pub(crate) fn chunk(&self) -> &Chunk {
        self.parts[0].1
    }

    pub(crate) fn is_selected(&self) -> bool {
        self.parts.iter().any(|(_, chunk)| chunk.is_selected)
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.is_everywhere && self.parts.iter().all(|(_, chunk)| chunk.is_whole && !chunk.has_failed)
    }
}

/// A phase's time in one batch, as a mean over ranks.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) batch: u32,
    pub(crate) total_ms: f32,
    pub(crate) self_ms: f32,
}

/// The sound, selected batches, and each phase's time in those that it ran in.
pub(crate) struct Samples<'a> {
    pub(crate) batches: Vec<&'a Batch<'a>>,
    pub(crate) left_out: usize,
    /// Costliest first, within each clock.
    pub(crate) phases: Vec<(PhaseKey, Vec<Sample>)>,
}

impl Samples<'_> {
    pub(crate) fn shape(&self, sample: &Sample) -> Shape {
        self.batches[sample.batch as usize].chunk().shape
    }

    /// That of the clock which timed the most chunks.
    pub(crate) fn chunk_total(&self) -> Option<&(PhaseKey, Vec<Sample>)> {
        let totals = self.phases.iter().filter(|(key, _)| key.is_chunk_total());
        totals.max_by_key(|(key, samples)| (samples.len(), key.clock() == Clock::Cuda))
    }
}

impl Trace {
    /// The ranks of each data-parallel replica. Those of one replica run the same chunks.
    fn replicas(&self) -> BTreeMap<Option<u32>, BTreeSet<u32>> {
        let mut replicas = BTreeMap::<_, BTreeSet<_>>::new();
        for recording in &self.recordings {
            replicas.entry(recording.position_in("dp")).or_default().insert(recording.rank);
        }
        replicas
    }

    /// The batches that have a prefilling request, in the order in which they ran.
    pub(crate) fn batches(&self) -> Vec<Batch<'_>> {
        let (mut batches, mut places) = (Vec::<Batch<'_>>::new(), HashMap::default());
        for recording in &self.recordings {
            let (replica, mut repeats) = (recording.position_in("dp"), HashMap::<_, u32>::default());
            for chunk in recording.chunks.iter().filter(|chunk| !chunk.identity.is_empty()) {
                let repeat = *repeats.entry(&chunk.identity).and_modify(|count| *count += 1).or_default();
                let place = *places.entry((replica, &chunk.identity, repeat)).or_insert(batches.len());
                batches.resize_with(batches.len().max(place + 1), || Batch {
                    parts: Vec::new(),
                    is_everywhere: false,
                });
                batches[place].parts.push((recording, chunk));
            }
        }
        let replicas = self.replicas();
        for batch in &mut batches {
            let ranks = batch.parts.chunk_by(|a, b| a.0.rank == b.0.rank).count();
            batch.is_everywhere = ranks == replicas[&batch.parts[0].0.position_in("dp")].len();
        }
        batches.sort_by_key(|batch| batch.chunk().step);
        batches
    }

    /// The ranks' chunks of a batch that the filter keeps.
    pub(crate) fn kept_chunks<'a>(&self, batch: &Batch<'a>) -> impl Iterator<Item = &'a Chunk> {
        let kept = batch
            .parts
            .iter()
            .filter(|(recording, chunk)| chunk.is_selected && self.filter.keeps_rank(recording.rank));
        kept.map(|&(_, chunk)| chunk)
    }

    pub(crate) fn samples<'a>(&self, batches: &'a [Batch<'a>]) -> Samples<'a> {
        let selected = batches.iter().filter(|batch| self.kept_chunks(batch).next().is_some());
        let (batches, damaged): (Vec<_>, Vec<_>) = selected.partition(|batch| batch.is_sound());
        let mut phases = HashMap::<PhaseKey, Vec<Sample>>::default();
        for (batch, number) in batches.iter().zip(0..) {
            let ranks = self.kept_chunks(batch).count() as f32;
            for cost in self.kept_chunks(batch).flat_map(|chunk| &chunk.costs) {
                let (samples, total_ms, self_ms) =
                    (phases.entry(cost.key).or_default(), cost.total_ms / ranks, cost.self_ms / ranks);
                match samples.last_mut().filter(|last| last.batch == number) {
                    Some(last) => {
                        (last.total_ms, last.self_ms) = (last.total_ms + total_ms, last.self_ms + self_ms)
                    }
                    None => samples.push(Sample { batch: number, total_ms, self_ms }),
                }
            }
        }
        let mut phases = Vec::from_iter(phases);
        phases.sort_by_cached_key(|(key, samples)| {
            let total: f64 = samples.iter().map(|sample| f64::from(sample.total_ms)).sum();
            (key.clock(), std::cmp::Reverse(total.to_bits()), self.phase(*key))
        });
        Samples { batches, left_out: damaged.len(), phases }
    }
}
