//! The list of chunks that were slow for their shape.

use jiff::Timestamp;
use serde::Serialize;

use super::CauseKind;
use super::phase_blame::PhaseExcess;
use super::stage::{RankChunk, Stage, StageChunk};
use crate::model::Clock;

const MAX_SLOW_CHUNKS: usize = 64;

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
    /// Its time on the rank below.
    pub ms: f64,
    /// What its shape usually takes.
    pub expected_ms: f64,
    /// The phase in which the time went. `chunk.total` stands for time that no probe covers.
    pub phase: String,
    /// The rank on which that phase was slow.
    pub rank: u32,
    /// How much more self time than usual the phase took there.
    pub excess_ms: f64,
    /// Why it was slow. `slow_chunk` if nothing shows that.
    pub cause: CauseKind,
    /// Whether its spans were recorded. If not, only its total is known.
    pub sampled: bool,
}

impl SlowChunk {
    pub(super) fn new(
        stage: &Stage<'_>,
        chunk: &StageChunk<'_>,
        rank: &RankChunk<'_>,
        cause: CauseKind,
        excess_ms: f64,
        phase: PhaseExcess,
    ) -> Self {
        let ms = rank.part.total_ms();
        Self {
            step: rank.part.chunk.step,
            time: rank.part.recording.time_of(rank.part.chunk.start_ns()),
            is_first: chunk.is_warm_up,
            new_tokens: chunk.shape.tokens as u64,
            prefix_tokens: chunk.shape.longest_prefix,
            clock: stage.id.clock,
            ms,
            expected_ms: (ms - excess_ms).max(0.0),
            phase: stage.trace.phase(phase.key).into(),
            rank: rank.rank(),
            excess_ms: phase.excess_ms,
            cause,
            sampled: stage.id.is_sampled,
        }
    }
}

/// Those that lost the most time first.
pub(super) fn worst(mut all: Vec<SlowChunk>) -> Vec<SlowChunk> {
    all.sort_by(|a, b| (b.ms - b.expected_ms).total_cmp(&(a.ms - a.expected_ms)));
    all.truncate(MAX_SLOW_CHUNKS);
    all
}
