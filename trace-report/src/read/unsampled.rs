//! Makes a chunk of the little that is recorded of an unsampled one.

use crate::model::names::Name;
use crate::model::{Chunk, Clock, Cost, Failure, PhaseKey};
use crate::row::Unsampled;

pub(super) fn set_total(chunk: &mut Chunk, row: &Unsampled) {
    let (clock, ms, start_ns) = match row.cuda_ms {
        Some(ms) => (Clock::Cuda, ms, row.cuda_start_ns),
        None => (Clock::Host, row.wall_ms, Some(row.host_start_ns)),
    };
    let key = PhaseKey::new(Name::CHUNK_TOTAL, clock);
    let after = |start_ns: u64, ms: f64| start_ns.saturating_add((ms * 1e6).round() as u64);
    chunk.costs =
        [Cost { key, count: 1, total_ms: ms as f32, self_ms: ms as f32, dry_ms: 0.0, longest: (0.0, None) }]
            .into();
    chunk.running_ns = start_ns.map_or(0..0, |start_ns| start_ns..after(start_ns, ms));
    chunk.wall_ms = row.wall_ms as f32;
    chunk.has_failed = row.failed;
    chunk.failure = row
        .failed
        .then(|| Box::new(Failure { key, layer: None, at_ns: after(row.host_start_ns, row.wall_ms) }));
    chunk.is_unsampled = true;
}
