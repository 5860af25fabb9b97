//! What a chunk of a given shape costs.
//!
//! `samples` collects each phase's times, and `regression` fits one formula to them. One formula does not always
//! hold, so `paths` and `regimes` divide the chunks, `pace` takes out a drift, and `limits` says what is left.
//! `like_chunks` needs no formula to hold, and is what a single chunk is judged by.

pub(crate) mod like_chunks;
pub(crate) mod limits;
pub(crate) mod pace;
pub(crate) mod paths;
pub(crate) mod regimes;
pub(crate) mod regression;
pub(crate) mod samples;

use crate::model::Shape;
use paths::Path;

/// More would slow the report and change little.
pub(crate) const MAX_REPORT_SAMPLES: usize = 1000;

/// A time in one chunk.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    pub(crate) shape: Shape,
    pub(crate) path: Path,
    pub(crate) ms: f64,
}

/// At most `limit`, the same in every run. A fixed stride could fall in step with prompts of one length.
pub(crate) fn some_of<T>(items: impl IntoIterator<Item = T>, limit: usize) -> Vec<T> {
    let items = Vec::from_iter(items);
    let count = limit.min(items.len());
    fastrand::Rng::with_seed(1).choose_multiple(items, count)
}
