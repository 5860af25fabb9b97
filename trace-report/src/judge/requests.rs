//! What stands out in a request's time.

use crate::analysis::requests::{Part, Parts, Request, WaitedBehind};

/// Less of a request's time than this is not worth a word.
const NOTABLE_SHARE: f64 = 0.05;

/// With its time. `None` if no part was recorded.
pub fn largest_part(parts: &Parts) -> Option<(Part, f64)> {
    parts.recorded().max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The requests that it waited behind for long enough to matter.
pub fn notable_blame(request: &Request) -> &[WaitedBehind] {
    let all_ms: f64 = request.waited_behind.iter().map(|other| other.ms).sum();
    if all_ms < NOTABLE_SHARE * request.known_ms() {
        return &[];
    }
    let count = request.waited_behind.partition_point(|other| other.ms >= NOTABLE_SHARE * all_ms);
    &request.waited_behind[..count]
}

/// Whether it spent most of its time outside its own chunks, so that nothing in those explains it.
pub(super) fn mostly_waited(request: &Request) -> bool {
    let outside_chunks = request.parts.recorded().filter(|(part, _)| *part != Part::Compute);
    outside_chunks.map(|(_, ms)| ms).sum::<f64>() > request.known_ms() / 2.0
}
