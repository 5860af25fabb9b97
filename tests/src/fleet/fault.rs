//! The faults that can be planted, each at a random size and place.

use fastrand::Rng;

use super::{Fleet, between};

pub const CAUSES: [&str; 15] = [
    "slow_rank",
    "slow_layer",
    "uneven_phase",
    "uneven_load",
    "gc",
    "compile",
    "allocator",
    "cpu_contention",
    "gpu_throttle",
    "host_stall",
    "between_chunks",
    "recompute",
    "drift",
    "slow_chunk",
    "failure",
];

/// What a right answer names, where it names anything.
#[derive(Debug, Default)]
pub struct Truth {
    pub ranks: Option<Vec<u32>>,
    pub phase: Option<&'static str>,
    pub layer: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stall {
    Collection,
    Compile,
    AllocatorRetry,
    RunQueue,
    /// The host sleeps, and nothing counts that.
    Sleep,
    /// A kernel runs long.
    Kernel,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) rank: usize,
    pub(super) phase: &'static str,
    pub(super) layer: usize,
}

pub(super) enum Fault {
    None,
    /// With no phase, all of them are slow.
    SlowRanks {
        ranks: Vec<usize>,
        phase: Option<&'static str>,
        factor: f64,
    },
    SlowLayer {
        layer: usize,
        factor: f64,
    },
    /// In each layer of each chunk, one rank of each group has the hot expert.
    HotExpert {
        factor: f64,
    },
    /// The other replicas get this share of its tokens.
    HeavyReplica {
        replica: usize,
        share: f64,
    },
    Stalls {
        kind: Stall,
        place: Place,
        steps: Vec<usize>,
        ms: f64,
    },
    /// All ranks wait before a chunk that continues a prompt.
    Gaps {
        chance: f64,
        ms: f64,
    },
    Throttle {
        rank: usize,
        from_step: usize,
        speed: f64,
    },
    Preemptions {
        chance: f64,
        has_rows: bool,
    },
    Drift {
        factor: f64,
    },
    Failure {
        place: Place,
        step: usize,
    },
}

impl Fault {
    pub(super) fn random(cause: &str, fleet: &Fleet, random: &mut Rng) -> Option<Self> {
        let rank = random.usize(..fleet.ranks());
        let own_layers = fleet.layers_of(fleet.stage_of(rank));
        let layer = random.usize(own_layers.start.max(fleet.dense_layers)..own_layers.end);
        let phase = if random.bool() { "attention" } else { "moe" };
        let place = Place { rank, phase, layer };
        let mut stalls = |kind| {
            let count = random.usize(fleet.chunks / 16..=fleet.chunks / 5);
            let steps = random.choose_multiple(1..fleet.chunks, count);
            Self::Stalls {
                kind,
                place,
                steps,
                ms: (fleet.chunk_ms() * between(random, 2.0, 10.0)).max(100.0),
            }
        };
        Some(match cause {
            "allocator" | "gpu_throttle" | "host_stall" if !fleet.on_gpu => return None,
            "gc" => stalls(Stall::Collection),
            "compile" => stalls(Stall::Compile),
            "allocator" => stalls(Stall::AllocatorRetry),
            "cpu_contention" => stalls(Stall::RunQueue),
            "host_stall" => stalls(Stall::Sleep),
            "slow_chunk" => stalls(Stall::Kernel),
            "slow_rank" => {
                let count = random.usize(1..=(fleet.ranks() / 4).clamp(1, 2));
                let mut ranks = random.choose_multiple(0..fleet.ranks(), count);
                ranks.sort_unstable();
                Self::SlowRanks {
                    ranks,
                    phase: random.bool().then_some("moe"),
                    factor: between(random, 1.25, 3.0),
                }
            }
            "slow_layer" => Self::SlowLayer { layer, factor: between(random, 1.8, 5.0) },
            "uneven_phase" => Self::HotExpert { factor: between(random, 1.6, 4.0) },
            "uneven_load" => Self::HeavyReplica {
                replica: random.usize(..fleet.replicas),
                share: between(random, 0.05, 0.6),
            },
            "gpu_throttle" => {
                let from_step = random.usize(fleet.chunks / 4..3 * fleet.chunks / 4);
                Self::Throttle { rank, from_step, speed: between(random, 0.4, 0.75) }
            }
            "between_chunks" => Self::Gaps {
                chance: between(random, 0.2, 1.0),
                ms: (fleet.chunk_ms() * between(random, 1.0, 5.0)).max(30.0),
            },
            "recompute" => Self::Preemptions { chance: between(random, 0.4, 0.9), has_rows: random.bool() },
            "drift" => Self::Drift { factor: between(random, 1.4, 2.5) },
            "failure" => Self::Failure { place, step: random.usize(1..fleet.chunks) },
            _ => panic!("no such cause: {cause}"),
        })
    }

    pub(super) fn truth(&self, fleet: &Fleet) -> Truth {
        let numbers = |ranks: &[usize]| Some(ranks.iter().map(|&rank| rank as u32).collect());
        match self {
            Self::SlowRanks { ranks, phase, .. } => {
                Truth { ranks: numbers(ranks), phase: *phase, layer: None }
            }
            Self::SlowLayer { layer, .. } => Truth { ranks: None, phase: Some("moe"), layer: Some(*layer) },
            Self::HotExpert { .. } => Truth { phase: Some("moe"), ..Truth::default() },
            Self::HeavyReplica { replica, .. } => {
                let ranks: Vec<_> =
                    (0..fleet.stages).flat_map(|stage| fleet.ranks_of(*replica, stage)).collect();
                Truth { ranks: numbers(&ranks), ..Truth::default() }
            }
            Self::Stalls { place, .. } | Self::Failure { place, .. } => {
                Truth { ranks: numbers(&[place.rank]), phase: Some(place.phase), layer: Some(place.layer) }
            }
            Self::Throttle { rank, .. } => Truth { ranks: numbers(&[*rank]), ..Truth::default() },
            Self::None | Self::Gaps { .. } | Self::Preemptions { .. } | Self::Drift { .. } => {
                Truth::default()
            }
        }
    }
}
