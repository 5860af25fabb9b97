//! One request's way through its chunks.

use serde::Serialize;

use super::batches::Batch;
use super::requests::Request;
use crate::model::{Clock, Cost, Trace};

/// The chunks of the request that the filter follows.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RequestPath {
    /// Where its time to first token went. Of several requests with the id, it is the slowest.
    #[serde(flatten)]
    pub entry: Option<Request>,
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

impl RequestPath {
    /// With its chunks in another portion of the trace.
    pub(crate) fn joined(mut self, other: Self) -> Self {
        self.clock = self.clock.min(other.clock);
        self.alone_ms += other.alone_ms;
        self.shared_ms += other.shared_ms;
        self.chunks.extend(other.chunks);
        self.chunks.sort_by_key(|chunk| chunk.step);
        self
    }
}

/// `None` if the filter follows no request. It has no entry yet.
pub(crate) fn request_path(trace: &Trace, batches: &[Batch<'_>]) -> Option<RequestPath> {
    trace.filter.request.as_ref()?;
    let own_batches = batches.iter().filter(|batch| batch.is_selected());
    let clocks = own_batches.clone().flat_map(|batch| totals(trace, batch)).map(|total| total.key.clock());
    let clock = clocks.min().unwrap_or(Clock::Host);
    let mut path = RequestPath { entry: None, chunks: Vec::new(), clock, alone_ms: 0.0, shared_ms: 0.0 };
    for batch in own_batches {
        let chunk = batch.chunk();
        let Some((prefix_tokens, new_tokens)) = chunk.followed else { continue };
        let on_clock = totals(trace, batch).filter(|total| total.key.clock() == clock);
        let ms = on_clock.map(|total| f64::from(total.total_ms)).reduce(f64::max);
        let batch_tokens = chunk.shape.tokens as u64;
        let shared = batch_tokens > new_tokens;
        let sum = if shared { &mut path.shared_ms } else { &mut path.alone_ms };
        *sum += ms.unwrap_or(0.0);
        path.chunks.push(RequestChunk {
            step: chunk.step,
            prefix_tokens,
            new_tokens,
            batch_tokens,
            shared,
            ms,
        });
    }
    Some(path)
}

/// The batch's `chunk.total` on each rank that the filter keeps.
fn totals<'a>(trace: &Trace, batch: &Batch<'a>) -> impl Iterator<Item = &'a Cost> {
    let parts = batch.parts.iter().filter(|part| trace.filter.keeps_rank(part.recording.rank));
    parts.filter_map(|part| part.chunk.total())
}
