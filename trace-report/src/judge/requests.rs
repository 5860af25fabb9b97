//! What stands out in a request's time.

use crate::analysis::requests::{Part, Request, WaitedBehind};

/// Less of a request's time than this is not worth a word.
const NOTABLE_SHARE: f64 = 0.05;

/// With its time. `None` if no part was recorded, or if one that was not may be larger.
pub fn largest_part(request: &Request) -> Option<(Part, f64)> {
    let recorded_ms: f64 = request.parts.recorded().map(|(_, ms)| ms).sum();
    let largest = request.parts.recorded().max_by(|a, b| a.1.total_cmp(&b.1));
    largest.filter(|(_, ms)| *ms > 0.0 && *ms >= request.known_ms() - recorded_ms)
}

/// The requests that it waited behind for long enough to matter. There are none unless they account for most of
/// its wait.
pub fn notable_blame(request: &Request) -> &[WaitedBehind] {
    let all_ms: f64 = request.waited_behind.iter().map(|other| other.ms).sum();
    let waited_ms = request.parts.queue_ms.unwrap_or(0.0) + request.parts.between_chunks_ms.unwrap_or(0.0);
    if all_ms < NOTABLE_SHARE * request.known_ms() || all_ms < waited_ms / 2.0 {
        return &[];
    }
    let count = request.waited_behind.partition_point(|other| other.ms >= NOTABLE_SHARE * all_ms);
    &request.waited_behind[..count]
}

/// How long it waited where chunks were not recorded, if that matters.
pub fn notable_unseen_wait(request: &Request) -> Option<f64> {
    request.unseen_wait_ms.filter(|ms| *ms > NOTABLE_SHARE * request.known_ms())
}

/// Whether it spent most of its time outside its own chunks, so that nothing in those explains it.
pub(super) fn mostly_waited(request: &Request) -> bool {
    let outside_chunks = request.parts.recorded().filter(|(part, _)| *part != Part::Compute);
    outside_chunks.map(|(_, ms)| ms).sum::<f64>() > request.known_ms() / 2.0
}
