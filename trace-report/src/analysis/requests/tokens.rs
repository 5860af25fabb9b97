//! Counts a request's cached, computed and recomputed tokens, and estimates what the uncached ones cost.

use glam::DVec4;
use trace_runtime::RequestEvent::{FirstToken, WaitingForKv};

use super::life::{Life, Piece};
use super::milliseconds;
use super::parts::Division;
use super::timeline::Timeline;
use crate::analysis::cost::regression::Model;
use crate::analysis::cost::{MAX_REPORT_SAMPLES, Point, some_of};

#[derive(Default)]
pub(super) struct Tokens {
    pub(super) prompt: Option<u64>,
    pub(super) cached: Option<u64>,
    pub(super) computed: Option<u64>,
    pub(super) recomputed: Option<u64>,
}

impl Tokens {
    /// The engine's own counts come first, and its chunks fill in the rest.
    pub(super) fn new(life: &Life<'_>, division: &Division, timeline: &Timeline<'_>) -> Self {
        let prefill = life.pieces_until(division.end_ns);
        let whole_prefill = division.has_all_chunks.then_some(prefill);
        let had_first_token = life.time_of(FirstToken).is_some();
        let first_prefix = whole_prefill.and_then(<[_]>::first).map(|piece| piece.prefix_tokens);
        let cached = life.cached_tokens.or(first_prefix.filter(|_| life.time_of(WaitingForKv).is_none()));
        let reached = whole_prefill.and_then(|pieces| pieces.iter().map(Piece::end_tokens).max());
        let prompt = life.prompt_tokens.or(reached.filter(|_| had_first_token || life.events.is_empty()));
        let computed = match whole_prefill {
            Some(pieces) => Some(new_tokens(pieces) - repeated_tokens(pieces)),
            None if had_first_token => {
                prompt.zip(cached).map(|(prompt, cached)| prompt.saturating_sub(cached))
            }
            None => None,
        };
        Self { prompt, cached, computed, recomputed: recomputed(life, division, timeline) }
    }
}

fn new_tokens(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|piece| piece.new_tokens).fold(0, u64::saturating_add)
}

fn repeated_tokens(pieces: &[Piece]) -> u64 {
    repeated_in_each(pieces).fold(0, u64::saturating_add)
}

/// For each piece, its tokens that the request had had before, computed or cached.
pub(crate) fn repeated_in_each(pieces: &[Piece]) -> impl Iterator<Item = u64> {
    let mut had = pieces.first().map_or(0, |piece| piece.prefix_tokens);
    pieces.iter().map(move |piece| {
        let repeated = had.min(piece.end_tokens()).saturating_sub(piece.prefix_tokens);
        had = had.max(piece.end_tokens());
        repeated
    })
}

fn recomputed(life: &Life<'_>, division: &Division, timeline: &Timeline<'_>) -> Option<u64> {
    let prefill = life.pieces_until(division.end_ns);
    let preemptions = life.preemptions();
    let Some(&first_preemption_ns) = preemptions.first() else {
        return (division.has_all_chunks || !life.events.is_empty()).then(|| repeated_tokens(prefill));
    };
    let later = &life.pieces[prefill.len()..];
    let last_sighting_ns =
        life.events.last().map(|&(at_ns, _)| at_ns).max(life.pieces.last().and_then(|piece| piece.end_ns));
    let affected = first_preemption_ns..last_sighting_ns?;
    let is_counted = division.has_all_chunks && timeline.saw_all(life.replica(timeline), &affected);
    // Once it has had its first token, all that it prefills is what it lost.
    is_counted.then(|| repeated_tokens(prefill).saturating_add(new_tokens(later)))
}

/// A batch's time from its shape, as `fit` models it.
pub(super) struct CostModel {
    model: Model,
    largest_chunk_tokens: f64,
}

impl CostModel {
    /// `None` with too few batches.
    pub(super) fn fit(timeline: &Timeline<'_>) -> Option<Self> {
        let usable =
            timeline.batches.iter().filter(|batch| batch.chunk.is_in_window && !batch.chunk.has_failed);
        let points = usable.filter_map(|batch| {
            let ms = milliseconds(batch.end_ns?.saturating_sub(batch.start_ns));
            Some(Point { shape: batch.chunk.shape, path: 0, ms })
        });
        let points = some_of(points, MAX_REPORT_SAMPLES);
        let largest_chunk_tokens = points.iter().map(|point| point.shape.tokens).fold(1.0, f64::max);
        Some(Self { model: Model::of_points(&points)?, largest_chunk_tokens })
    }

    /// Even a prompt that is all cached takes a chunk of one token.
    pub(super) fn cache_miss_ms(&self, tokens: &Tokens) -> Option<f64> {
        let cached = tokens.cached? as f64;
        let computed = tokens.computed? as f64;
        let missed = (computed - 1.0).max(0.0);
        let further_chunks = (missed / self.largest_chunk_tokens).floor();
        let context = cached + missed / 2.0;
        let terms = DVec4::new(further_chunks, missed, missed * context, further_chunks * context);
        Some(self.model.estimate(terms).value).filter(|ms| *ms >= 0.0)
    }
}
