//! Hands over a recording's chunks: some early, to save memory, and the rest at the end.

use foldhash::HashMap;

use super::{Gatherer, Shared};
use crate::model::{Chunk, Recording, include};
use crate::read::aggregate::aggregate;
use crate::read::flat;

/// A chunk's evidence, and the spans that follow it, come before so many more chunks have begun.
const RECENT_CHUNKS: usize = 256;

impl Gatherer<'_> {
    /// Gives up the chunks that no later row will change, if they are worth the trouble.
    pub(in crate::read) fn release(&mut self) -> Vec<Chunk> {
        let recording = &mut self.recording;
        // Flat rows are judged together at the end.
        if recording.open.is_none() {
            return Vec::new();
        }
        let mut released = std::mem::take(&mut recording.unsampled);
        let count = recording.chunks.len();
        if count >= 2 * RECENT_CHUNKS {
            let mut pending = std::mem::take(&mut self.pending);
            self.index_of_step = HashMap::default();
            for (index, chunk) in std::mem::take(&mut recording.chunks).into_iter().enumerate() {
                let spans = pending.remove(&index);
                if spans.is_none() && index + RECENT_CHUNKS < count {
                    include(&mut self.released_steps, chunk.step);
                    released.push(chunk);
                    continue;
                }
                self.pending.extend(spans.map(|spans| (recording.chunks.len(), spans)));
                self.index_of_step.insert(chunk.step, recording.chunks.len());
                recording.chunks.push(chunk);
            }
        }
        released.iter().for_each(|chunk| recording.inventory.add_chunk(chunk));
        released
    }

    /// A segment that comes out of order has steps between those of the others.
    pub(super) fn was_released(&self, step: u64) -> bool {
        self.segment == self.last_segment
            && self.released_steps.as_ref().is_some_and(|steps| steps.contains(&step))
    }

    pub(in crate::read) fn finish(mut self, shared: &mut Shared) -> Recording {
        for index in 0..self.recording.chunks.len() {
            self.aggregate_chunk(index, shared);
        }
        let mut recording = self.recording;
        let mut outside = Chunk::default();
        aggregate(
            &mut self.outside_chunks,
            &mut recording.phase_stats,
            &mut outside,
            false,
            &mut shared.scratch,
        );
        recording.failure = outside.failure;
        recording.fired.extend(recording.phase_stats.keys().map(|(key, _)| key.phase()));
        recording.chunks.sort_by_key(|chunk| chunk.step);
        recording.unsampled.sort_by_key(|chunk| chunk.step);
        if recording.open.is_none() {
            flat::assume_unwritten_bounds(&mut recording.chunks);
            flat::mark_chunks_with_missing_events(&mut recording);
        }
        for chunk in &mut recording.chunks {
            chunk.is_whole &= chunk.has_begin_and_end();
        }
        for chunk in recording.chunks.iter().chain(&recording.unsampled) {
            recording.inventory.add_chunk(chunk);
        }
        let is_cut = |chunk: &&Chunk| {
            let is_judged = chunk.is_in_window || !recording.is_partly_read();
            is_judged && !chunk.has_begin_and_end() && !recording.began_in_expired_segment(chunk.step)
        };
        recording.inventory.cut_chunks = recording.chunks.iter().filter(is_cut).count();
        recording
    }
}
