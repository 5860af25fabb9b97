//! A batch is one chunk as all the ranks of a replica ran it. Ranks wait for each other, so a batch,
//! and not a rank's chunk, is one independent measurement.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::model::{Chunk, Recording, Trace};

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

    /// The ranks' chunks that the trace's filter keeps.
    pub(crate) fn kept_chunks(&self, trace: &Trace) -> impl Iterator<Item = &'a Chunk> {
        let is_kept =
            |part: &&Part<'_>| part.chunk.is_selected && trace.filter.keeps_rank(part.recording.rank);
        self.parts.iter().filter(is_kept).map(|part| part.chunk)
    }

    pub(crate) fn is_kept(&self, trace: &Trace) -> bool {
        self.kept_chunks(trace).next().is_some()
    }
}

/// The batches that have a prefilling request, in the order in which they ran.
pub(crate) fn batches(trace: &Trace) -> Vec<Batch<'_>> {
    let mut batches = Vec::new();
    let mut indices = HashMap::default();
    for recording in &trace.recordings {
        let replica = recording.replica();
        // A preempted request runs the same chunk again.
        let mut times_run = HashMap::<_, u32>::default();
        for chunk in recording.chunks.iter().filter(|chunk| chunk.has_prefill()) {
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
