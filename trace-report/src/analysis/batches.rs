//! A batch is one chunk as all the ranks of a replica ran it. Ranks wait for each other, so a batch,
//! and not a rank's chunk, is one independent measurement.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use trace_runtime::__private::schema::phase::RECEIVE;

use crate::model::{Chunk, Clock, Cost, Recording, Trace};

pub(crate) struct Batch<'a> {
    /// In order of rank. There is at least one.
    pub(crate) parts: Vec<Part<'a>>,
    /// Whether every rank of its replica has it.
    pub(crate) is_on_every_rank: bool,
}

/// One rank's part in a batch.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) recording: &'a Recording,
    pub(crate) chunk: &'a Chunk,
}

impl<'a> Part<'a> {
    /// The GPU's, if that timed anything in the chunk.
    pub(crate) fn clock(&self) -> Clock {
        self.chunk.costs.iter().map(|cost| cost.key.clock()).min().unwrap_or(Clock::Host)
    }

    /// Those on its clock.
    pub(crate) fn costs(&self) -> impl Iterator<Item = &'a Cost> + use<'a> {
        let clock = self.clock();
        self.chunk.costs.iter().filter(move |cost| cost.key.clock() == clock)
    }

    /// Its `chunk.total`, or its spans' time if that is not on their clock.
    pub(crate) fn total_ms(&self) -> f64 {
        match self.costs().find(|cost| cost.key.is_chunk_total()) {
            Some(total) => total.total_ms.into(),
            None => self.costs().map(|cost| f64::from(cost.self_ms)).sum(),
        }
    }

    /// Its time without the wait for the pipeline stage before.
    pub(crate) fn busy_ms(&self, trace: &Trace) -> f64 {
        let waits = self.costs().filter(|cost| trace.phase(cost.key) == RECEIVE);
        (self.total_ms() - waits.map(|cost| f64::from(cost.total_ms)).sum::<f64>()).max(0.0)
    }

    /// Its time outside collectives, which does not depend on any other rank.
    pub(crate) fn own_ms(&self, trace: &Trace) -> f64 {
        let collectives = self.costs().filter(|cost| trace.is_collective(cost.key));
        (self.total_ms() - collectives.map(|cost| f64::from(cost.self_ms)).sum::<f64>()).max(0.0)
    }
}

impl<'a> Batch<'a> {
    /// The lowest rank's, whose step and shape stand for all.
    pub(crate) fn chunk(&self) -> &'a Chunk {
        self.parts[0].chunk
    }

    pub(crate) fn replica(&self) -> Option<u32> {
        self.parts[0].recording.replica()
    }

    pub(crate) fn has_rank(&self, rank: u32) -> bool {
        self.parts.binary_search_by_key(&rank, |part| part.recording.rank).is_ok()
    }

    pub(crate) fn is_selected(&self) -> bool {
        self.parts.iter().any(|part| part.chunk.is_selected)
    }

    /// Whether it ran to its end and was recorded whole, on every rank.
    pub(crate) fn is_intact(&self) -> bool {
        self.is_on_every_rank && self.parts.iter().all(|part| part.chunk.is_whole && !part.chunk.has_failed)
    }

    /// Whether a kernel capture slowed it on any rank. Its times then say nothing of the engine.
    pub(crate) fn is_captured(&self) -> bool {
        self.parts.iter().any(|part| part.chunk.capture.is_some())
    }

    /// Whether the trace's filter keeps some rank's chunk.
    pub(crate) fn is_kept(&self, trace: &Trace) -> bool {
        self.parts.iter().any(|part| part.chunk.is_selected && trace.filter.keeps_rank(part.recording.rank))
    }
}

/// The batches that have a prefilling request, in the order in which they ran.
pub(crate) fn batches(trace: &Trace) -> Vec<Batch<'_>> {
    batches_of(trace, |recording| &recording.chunks)
}

/// Those, and after them the batches of which only the total was recorded.
pub(crate) struct AllBatches<'a> {
    pub(crate) all: Vec<Batch<'a>>,
    sampled_count: usize,
}

impl<'a> AllBatches<'a> {
    pub(crate) fn new(trace: &'a Trace) -> Self {
        let mut all = batches(trace);
        let sampled_count = all.len();
        all.extend(batches_of(trace, |recording| &recording.unsampled));
        Self { all, sampled_count }
    }

    pub(crate) fn sampled(&self) -> &[Batch<'a>] {
        &self.all[..self.sampled_count]
    }
}

fn batches_of(trace: &Trace, chunks: fn(&Recording) -> &Vec<Chunk>) -> Vec<Batch<'_>> {
    let mut batches = Vec::new();
    let mut indices = HashMap::default();
    for recording in &trace.recordings {
        let replica = recording.replica();
        // A preempted request runs the same chunk again.
        let mut times_run = HashMap::<_, u32>::default();
        for chunk in chunks(recording).iter().filter(|chunk| chunk.has_prefill()) {
            let repeat = times_run.entry(&chunk.identity).or_default();
            *repeat += 1;
            let index = *indices.entry((replica, &chunk.identity, *repeat)).or_insert(batches.len());
            if index == batches.len() {
                batches.push(Batch { parts: Vec::new(), is_on_every_rank: false });
            }
            batches[index].parts.push(Part { recording, chunk });
        }
    }
    let replicas = ranks_by_replica(trace);
    for batch in &mut batches {
        let ranks = batch.parts.chunk_by(|a, b| a.recording.rank == b.recording.rank).count();
        batch.is_on_every_rank = ranks == replicas[&batch.replica()].len();
    }
    batches.sort_by_key(|batch| batch.chunk().step);
    batches
}

fn ranks_by_replica(trace: &Trace) -> BTreeMap<Option<u32>, BTreeSet<u32>> {
    let mut replicas = BTreeMap::<_, BTreeSet<_>>::new();
    for recording in &trace.recordings {
        replicas.entry(recording.replica()).or_default().insert(recording.rank);
    }
    replicas
}
