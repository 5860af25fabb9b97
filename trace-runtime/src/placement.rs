//! Which rank a thread records as, and where that rank stands in the job.

use std::cell::Cell;

use crate::os::thread_number;
use crate::{recorder, registry, settings};

/// Each launcher's rank and world size: torchrun, Open MPI, MPICH and Intel MPI, Slurm.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) rank: u32,
    pub(crate) world_size: Option<u32>,
    pub(crate) groups: Vec<(String, u32)>,
}

/// What this process has been told.
#[derive(Default)]
pub(crate) struct Declared {
    /// The thread that first called `set_rank`, and the rank that it set last.
    first: Option<(u32, u32)>,
    world_size: Option<u32>,
    detected: Option<(u32, Option<u32>)>,
    /// A rank, a group, and the rank's position in that group.
    groups: Vec<(u32, String, u32)>,
}

thread_local!(static THREAD_RANK: Cell<Option<u32>> = const { Cell::new(None) });

impl Declared {
    pub(crate) fn rank(&mut self) -> u32 {
        let set = THREAD_RANK.get().or(self.first.map(|(_, rank)| rank));
        set.unwrap_or_else(|| self.detected().0)
    }

    pub(crate) fn placement(&mut self, rank: u32) -> Placement {
        let told = self.rank();
        let groups = self.groups.iter().filter(|(member, ..)| *member == told);
        Placement {
            rank,
            groups: groups.map(|(_, name, position)| (name.clone(), *position)).collect(),
            // A launcher's size describes another job if the rank lies outside it.
            world_size: self.world_size.or(self.detected().1).filter(|&size| rank < size),
        }
    }

    fn detected(&mut self) -> (u32, Option<u32>) {
        let number = |name| settings::text(name)?.parse().ok();
        let launcher = |(rank, size)| Some((number(rank)?, number(size)));
        *self.detected.get_or_insert_with(|| LAUNCHERS.into_iter().find_map(launcher).unwrap_or((0, None)))
    }
}

/// Sets the calling thread's rank. Call it before the first chunk.
///
/// Threads that set no rank follow the first thread that did, so one call serves a process that
/// is one rank, and one call on each thread serves ranks that are threads. `PREFILL_TRACE_RANK`
/// overrides it.
pub fn set_rank(rank: u32) {
    THREAD_RANK.set(Some(rank));
    let (thread, declared) = (thread_number(), &mut registry::lock().declared);
    if declared.first.is_none_or(|(first, _)| first == thread) {
        declared.first = Some((thread, rank));
    }
}

/// Says how many ranks the job has, so that a reader can see one missing. Call it before the
/// first chunk.
pub fn set_world_size(world_size: u32) {
    registry::lock().declared.world_size = Some(world_size);
}

/// Gives the calling rank's position in a parallel group: `tp`, `pp` or `dp`. Ranks whose `dp`
/// differs run different requests. Call it after [`set_rank`] and before the first chunk.
pub fn set_group_rank(group: &str, position: u32) {
    let declared = &mut registry::lock().declared;
    let rank = declared.rank();
    declared.groups.retain(|(member, name, _)| (*member, name.as_str()) != (rank, group));
    declared.groups.push((rank, group.into(), position));
}

/// A rank found in the engine's own state. It beats the launcher's, and yields to `set_rank`.
pub fn set_detected_rank(rank: u32, world_size: u32) {
    if recorder::is_active() {
        registry::lock().declared.detected = Some((rank, Some(world_size)));
    }
}
