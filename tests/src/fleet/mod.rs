//! Simulates a whole job from a seed, with at most one fault, and writes the trace that it would leave.
//!
//! It knows nothing of how the reader judges. A fault only delays a host or a card, and the waits follow from that.

mod fault;
mod rank;
mod simulation;
mod traffic;

use std::path::Path;

use fastrand::Rng;

use fault::Fault;
pub use fault::{CAUSES, Truth};

/// A job's layout, model and habits. None of these is a fault.
pub struct Fleet {
    seed: u64,
    on_gpu: bool,
    tensor_ranks: usize,
    stages: usize,
    replicas: usize,
    /// Whether the replicas meet in each expert layer.
    shares_experts: bool,
    /// Whether `trace.open` gives a rank's position in its groups.
    states_positions: bool,
    layers: usize,
    /// The first few have an `mlp` where the rest have a `moe`.
    dense_layers: usize,
    /// Whether only every fourth layer attends to the whole context.
    has_sliding_windows: bool,
    /// Whether attention costs half as much again past a context of 16K tokens.
    has_knee: bool,
    /// Whether a phase costs in proportion to the prefix alone.
    has_gather: bool,
    chunks: usize,
    token_budget: u64,
    /// The share of chunks whose spans are recorded.
    sample: f64,
    /// The standard deviation of the logarithm of a span's time.
    noise: f64,
    fault: Fault,
}

impl Fleet {
    /// `ranks` is a power of two. `cause` is one of [`CAUSES`], or `None` for a healthy job. It returns `None` if
    /// such a job cannot have that fault.
    pub fn random(seed: u64, ranks: usize, on_gpu: bool, cause: Option<&str>) -> Option<Self> {
        let mut random = Rng::with_seed(seed);
        let needs_replicas = cause == Some("uneven_load");
        let needs_peers = matches!(cause, Some("slow_rank" | "uneven_phase"));
        if ranks == 1 && (needs_replicas || needs_peers) {
            return None;
        }
        let most_tensor_ranks = if needs_replicas { ranks / 2 } else { ranks };
        let tensor_ranks =
            (1 << random.usize(usize::from(needs_peers)..=3)).max(ranks / 64).min(most_tensor_ranks);
        let others = ranks / tensor_ranks;
        let stages = if others > 1 + usize::from(needs_replicas) && random.bool() { 2 } else { 1 };
        let replicas = others / stages;
        // A large job has few layers and chunks, to keep its trace small.
        let is_large = ranks > 32;
        let layers = if is_large { 4 * stages } else { 4 * random.usize(2..=15) };
        let is_sampled = !is_large && random.usize(..5) == 0;
        let mut fleet = Self {
            seed,
            on_gpu,
            tensor_ranks,
            stages,
            replicas,
            shares_experts: replicas > 1 && (needs_replicas || random.bool()),
            states_positions: random.bool(),
            layers,
            dense_layers: random.usize(0..=(layers / 8).min(3)),
            has_sliding_windows: random.usize(..4) == 0,
            has_knee: random.usize(..4) == 0,
            has_gather: random.usize(..4) == 0,
            chunks: if is_large { 32 } else { random.usize(40..=80) } * if is_sampled { 3 } else { 1 },
            token_budget: 2048 << random.usize(..3),
            sample: if is_sampled { 0.25 } else { 1.0 },
            noise: between(&mut random, 0.01, 0.05) * if on_gpu { 1.0 } else { 2.0 },
            fault: Fault::None,
        };
        if let Some(cause) = cause {
            fleet.fault = Fault::random(cause, &fleet, &mut random)?;
        }
        Some(fleet)
    }

    pub fn write(&self, folder: &Path) {
        for (rank, text) in simulation::run(self).into_iter().enumerate() {
            std::fs::write(folder.join(format!("prefill-r{rank}-p1.jsonl")), text).unwrap();
        }
    }

    /// Where the fault is.
    pub fn truth(&self) -> Truth {
        self.fault.truth(self)
    }

    fn ranks(&self) -> usize {
        self.tensor_ranks * self.stages * self.replicas
    }

    fn ranks_of(&self, replica: usize, stage: usize) -> std::ops::Range<usize> {
        let first = (replica * self.stages + stage) * self.tensor_ranks;
        first..first + self.tensor_ranks
    }

    fn layers_of(&self, stage: usize) -> std::ops::Range<usize> {
        stage * self.layers / self.stages..(stage + 1) * self.layers / self.stages
    }

    fn stage_of(&self, rank: usize) -> usize {
        rank / self.tensor_ranks % self.stages
    }

    /// Roughly what a full chunk takes on a rank.
    fn chunk_ms(&self) -> f64 {
        (self.layers / self.stages) as f64 * self.token_budget as f64 * 3e-3
    }
}

fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * random.f64()
}

/// A factor whose logarithm is about normal, with this standard deviation.
fn scatter(random: &mut Rng, deviation: f64) -> f64 {
    (deviation * (random.f64() + random.f64() + random.f64() - 1.5) * 2.0).exp()
}
