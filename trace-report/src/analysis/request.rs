//! One request's way through its chunks.

use serde::Serialize;

use crate::analysis::batches::Batch;
use crate::model::{Clock, Trace};

/// The chunks of the request that the filter follows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RequestPath {
    /// In the order in which they ran.
    pub chunks: Vec<RequestChunk>,
    /// The clock behind every time here.
    pub clock: Clock,
    /// The time of the chunks that it had to itself.
    pub alone_ms: f64,
    /// The whole time of the chunks that it shared. No part of that is any one request's.
    pub shared_ms: f64,
}

/// One chunk of a request.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RequestChunk {
    /// The chunk's step.
    pub step: u64,
    /// The request's tokens that were cached.
    pub prefix_tokens: u64,
    /// The request's new tokens.
    pub new_tokens: u64,
    /// The new tokens of the whole batch.
    pub batch_tokens: u64,
    /// Whether other requests prefilled or decoded in the batch.
    pub shared: bool,
    /// The whole batch's time on its slowest rank, if it is known.
    pub ms: Option<f64>,
}

impl Trace {
    pub(crate) fn request_path(&self, batches: &[Batch<'_>]) -> Option<RequestPath> {
        self.filter.request.as_ref()?;
        let own = batches.iter().filter(|batch| batch.is_selected());
        let totals = |batch: &Batch<'_>| {
            let parts = batch.parts.iter().filter(|(recording, _)| self.filter.keeps_rank(recording.rank));
            parts.filter_map(|(_, chunk)| chunk.total().copied()).collect::<Vec<_>>()
        };
        let clock = own.clone().flat_map(totals).map(|total| total.key.clock()).min().unwrap_or(Clock::Host);
        let describe = |batch: &Batch<'_>| {
            let (chunk, (prefix_tokens, new_tokens)) = (batch.chunk(), batch.chunk().followed?);
            let on_clock = totals(batch).into_iter().filter(|total| total.key.clock() == clock);
            Some(RequestChunk {
                step: chunk.step,
                prefix_tokens,
                new_tokens,
                batch_tokens: chunk.shape.tokens as u64,
                shared: chunk.shape.tokens as u64 > new_tokens,
                ms: on_clock.map(|total| f64::from(total.total_ms)).reduce(f64::max),
            })
        };
        let chunks: Vec<_> = own.filter_map(describe).collect();
        let sum = |shared| {
            chunks
                .iter()
                .filter(|chunk| chunk.shared == shared)
                .filter_map(|chunk| chunk.ms)
                .fold(0.0, |sum, ms| sum + ms)
        };
        Some(RequestPath { clock, alone_ms: sum(false), shared_ms: sum(true), chunks })
    }
}
