//! Tells the recorder which rank this is, and where it stands in the job.

use crate::session::{announce, registry};

/// Sets the calling thread's rank. Call it before the first chunk.
///
/// Threads that set no rank follow the first thread that did, so one call serves a process that
/// is one rank, and one call on each thread serves ranks that are threads. `PREFILL_TRACE_RANK`
/// overrides it. From this call on, the rank has a trace file and `watch` shows it.
pub fn set_rank(rank: u32) {
    registry::declare(|declared| declared.set_thread_rank(rank));
    announce::announce_rank();
}

/// Says how many ranks the job has, so that a reader can see one missing.
pub fn set_world_size(world_size: u32) {
    registry::declare(|declared| declared.set_world_size(world_size));
}

/// Gives the calling rank's position in a parallel group: `tp`, `pp` or `dp`. Ranks whose `dp`
/// differs run different requests. Call it after [`set_rank`].
pub fn set_group_rank(group: &str, position: u32) {
    declare_group_rank(group, position);
    announce::announce_rank();
}

/// The same for a recipe, whose step opens the trace once all its groups are known.
pub fn declare_group_rank(group: &str, position: u32) {
    registry::declare(|declared| declared.set_group_position(group, position));
}

/// A rank found in the engine's own state. It beats the launcher's, and yields to `set_rank`.
pub fn set_detected_rank(rank: u32, world_size: u32) {
    registry::declare(|declared| declared.set_detected(rank, world_size));
}
