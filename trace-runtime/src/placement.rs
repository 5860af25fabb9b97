//! Which rank a thread records as, and where that rank stands in the job.

use std::cell::Cell;

use crate::os::thread_number;
use crate::{announcing, registry, settings};

/// Each launcher's rank and world size: torchrun, Open MPI, MPICH and Intel MPI, Slurm.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

#[derive(Clone, PartialEq)]
pub(crate) struct Placement {
    pub(crate) rank: u32,
    pub(crate) world_size: Option<u32>,
    pub(crate) groups: Vec<(String, u32)>,
}

impl Placement {
    pub(crate) fn position_in(&self, group: &str) -> Option<u32> {
        self.groups.iter().find(|(name, _)| name == group).map(|(_, position)| *position)
    }
}

/// The calling thread's number, if it has set a rank of its own.
pub(crate) fn thread_with_own_rank() -> Option<u32> {
    THREAD_RANK.get().map(|_| thread_number())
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
    /// The calling thread's rank.
    pub(crate) fn rank(&self) -> u32 {
        THREAD_RANK.get().unwrap_or_else(|| self.default_rank())
    }

    /// The rank of threads that have set none.
    pub(crate) fn default_rank(&self) -> u32 {
        self.first.map_or_else(|| self.detected().0, |(_, rank)| rank)
    }

    /// `rank` is the one to write, and `told` the one that was declared. A setting can make them differ.
    pub(crate) fn placement(&self, rank: u32, told: u32) -> Placement {
        let groups = self.groups.iter().filter(|(member, ..)| *member == told);
        Placement {
            rank,
            groups: groups.map(|(_, name, position)| (name.clone(), *position)).collect(),
            // A launcher's size describes another job if the rank lies outside it.
            world_size: self.world_size.or(self.detected().1).filter(|&size| rank < size),
        }
    }

    fn detected(&self) -> (u32, Option<u32>) {
        self.detected.unwrap_or_else(from_launcher)
    }

    /// Reads the launcher's variables for the last time, so that a step need not.
    pub(crate) fn settle(&mut self) {
        self.detected.get_or_insert_with(from_launcher);
    }
}

fn from_launcher() -> (u32, Option<u32>) {
    let number = |name| settings::text(name)?.parse().ok();
    let launcher = |(rank, size)| Some((number(rank)?, number(size)));
    LAUNCHERS.into_iter().find_map(launcher).unwrap_or((0, None))
}

/// Sets the calling thread's rank. Call it before the first chunk.
///
/// Threads that set no rank follow the first thread that did, so one call serves a process that
/// is one rank, and one call on each thread serves ranks that are threads. `PREFILL_TRACE_RANK`
/// overrides it. From this call on, the rank has a trace file and `watch` shows it.
pub fn set_rank(rank: u32) {
    THREAD_RANK.set(Some(rank));
    let thread = thread_number();
    registry::declare(|declared| {
        if declared.first.is_none_or(|(first, _)| first == thread) {
            declared.first = Some((thread, rank));
        }
    });
    announcing::announce_rank();
}

/// Says how many ranks the job has, so that a reader can see one missing.
pub fn set_world_size(world_size: u32) {
    registry::declare(|declared| declared.world_size = Some(world_size));
}

/// Gives the calling rank's position in a parallel group: `tp`, `pp` or `dp`. Ranks whose `dp`
/// differs run different requests. Call it after [`set_rank`].
pub fn set_group_rank(group: &str, position: u32) {
    declare_group_rank(group, position);
    announcing::announce_rank();
}

/// The same for a recipe, whose step opens the trace once all its groups are known.
pub fn declare_group_rank(group: &str, position: u32) {
    registry::declare(|declared| {
        let rank = declared.rank();
        declared.groups.retain(|(member, name, _)| (*member, name.as_str()) != (rank, group));
        declared.groups.push((rank, group.into(), position));
    });
}

/// A rank found in the engine's own state. It beats the launcher's, and yields to `set_rank`.
pub fn set_detected_rank(rank: u32, world_size: u32) {
    registry::declare(|declared| declared.detected = Some((rank, Some(world_size))));
}
