//! Which rank a thread records as, from what the program and its launcher have declared.

use std::cell::Cell;

use crate::format::placement::Placement;
use crate::settings;
use crate::sys::thread::thread_number;

/// Each launcher's rank and world size: torchrun, Open MPI, MPICH and Intel MPI, Slurm.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

thread_local!(static THREAD_RANK: Cell<Option<u32>> = const { Cell::new(None) });

/// The calling thread's number, if it has set a rank of its own.
pub(super) fn thread_with_own_rank() -> Option<u32> {
    THREAD_RANK.get().map(|_| thread_number())
}

/// What this process has been told.
#[derive(Default)]
pub(crate) struct Declared {
    /// The thread that first called `set_rank`, which the threads that set none follow.
    leader: Option<Leader>,
    world_size: Option<u32>,
    detected: Option<Detected>,
    positions: Vec<GroupPosition>,
}

#[derive(Clone, Copy)]
struct Leader {
    thread: u32,
    /// The rank that it set last.
    rank: u32,
}

/// From the launcher's variables, or from the engine's own state.
#[derive(Clone, Copy, Default)]
struct Detected {
    rank: u32,
    world_size: Option<u32>,
}

struct GroupPosition {
    rank: u32,
    group: String,
    position: u32,
}

impl Declared {
    pub(crate) fn set_thread_rank(&mut self, rank: u32) {
        THREAD_RANK.set(Some(rank));
        let thread = thread_number();
        if self.leader.is_none_or(|leader| leader.thread == thread) {
            self.leader = Some(Leader { thread, rank });
        }
    }

    pub(crate) fn set_world_size(&mut self, world_size: u32) {
        self.world_size = Some(world_size);
    }

    /// For the calling thread's rank.
    pub(crate) fn set_group_position(&mut self, group: &str, position: u32) {
        let rank = self.rank();
        self.positions.retain(|known| known.rank != rank || known.group != group);
        self.positions.push(GroupPosition { rank, group: group.into(), position });
    }

    pub(crate) fn set_detected(&mut self, rank: u32, world_size: u32) {
        self.detected = Some(Detected { rank, world_size: Some(world_size) });
    }

    /// Reads the launcher's variables for the last time, so that a step need not.
    pub(super) fn remember_launcher(&mut self) {
        self.detected.get_or_insert_with(from_launcher);
    }

    /// The calling thread's rank.
    pub(super) fn rank(&self) -> u32 {
        THREAD_RANK.get().unwrap_or_else(|| self.default_rank())
    }

    /// The rank of threads that have set none.
    pub(super) fn default_rank(&self) -> u32 {
        self.leader.map_or_else(|| self.detected().rank, |leader| leader.rank)
    }

    /// The calling thread's. `rank_setting` overrides its rank.
    pub(super) fn own_placement(&self, rank_setting: Option<u32>) -> Placement {
        let declared_rank = self.rank();
        self.placement(rank_setting.unwrap_or(declared_rank), declared_rank)
    }

    /// `written_rank` differs from `declared_rank` where a setting overrides that.
    pub(super) fn placement(&self, written_rank: u32, declared_rank: u32) -> Placement {
        let own_positions = self.positions.iter().filter(|known| known.rank == declared_rank);
        Placement {
            rank: Some(written_rank),
            groups: own_positions.map(|own| (own.group.clone(), own.position)).collect(),
            // A launcher's size describes another job if the rank lies outside it.
            world_size: self.world_size.or(self.detected().world_size).filter(|&size| written_rank < size),
        }
    }

    fn detected(&self) -> Detected {
        self.detected.unwrap_or_else(from_launcher)
    }
}

fn from_launcher() -> Detected {
    let number = |name| settings::variable(name)?.parse().ok();
    let detect = |(rank, world_size)| Some(Detected { rank: number(rank)?, world_size: number(world_size) });
    LAUNCHERS.into_iter().find_map(detect).unwrap_or_default()
}
