//! Runs a job step by step: each stage in turn, and in each layer all its replicas side by side.

use std::ops::Range;

use fastrand::Rng;

use super::fault::{Fault, Stall};
use super::rank::Rank;
use super::traffic::{Batch, batches};
use super::{Fleet, between, scatter};

const FULL_MHZ: f64 = 1980.0;
/// NVML's reasons: the power cap, which a healthy card has all the time, and heat.
const POWER_CAP: u64 = 0x4;
const HEAT: u64 = 0x20;
/// One span in this many takes three times as long, for no reason.
const SPANS_PER_SPIKE: usize = 1000;
const TIMEOUT_MS: f64 = 5000.0;

struct Simulation<'a> {
    fleet: &'a Fleet,
    random: Rng,
    ranks: Vec<Rank>,
    /// Healthy cards differ a little.
    slowness: Vec<f64>,
    /// A factor on all work, which wanders.
    mood: f64,
    step: usize,
    /// By replica.
    batches: Vec<&'a Batch>,
}

/// Each rank's file.
pub(super) fn run(fleet: &Fleet) -> Vec<String> {
    let traffic: Vec<_> = (0..fleet.replicas).map(|replica| batches(fleet, replica)).collect();
    let mut random = Rng::with_seed(!fleet.seed);
    let mut simulation = Simulation {
        fleet,
        ranks: (0..fleet.ranks()).map(|rank| Rank::new(fleet, rank)).collect(),
        slowness: (0..fleet.ranks()).map(|_| scatter(&mut random, 0.007)).collect(),
        random,
        mood: 1.0,
        step: 0,
        batches: Vec::new(),
    };
    for step in 0..fleet.chunks {
        simulation.step = step;
        simulation.batches = traffic.iter().map(|batches| &batches[step]).collect();
        simulation.run_step();
        if simulation.ranks.iter().any(|rank| rank.has_failed) {
            break;
        }
    }
    simulation.ranks.into_iter().map(Rank::finish).collect()
}

impl Simulation<'_> {
    fn run_step(&mut self) {
        let fleet = self.fleet;
        self.mood = self.mood.powf(0.9) * scatter(&mut self.random, fleet.noise / 6.0);
        let is_sampled = self.random.f64() < fleet.sample;
        self.wait_for_work();
        for stage in 0..fleet.stages {
            for replica in 0..fleet.replicas {
                self.begin_chunks(replica, stage, is_sampled);
            }
            for layer in fleet.layers_of(stage) {
                self.run_layer(stage, layer);
            }
            for replica in 0..fleet.replicas {
                self.each(fleet.ranks_of(replica, stage), |rank| {
                    rank.work(0.3);
                    rank.end_chunk();
                });
            }
        }
    }

    /// Those that have not failed.
    fn each(&mut self, ranks: Range<usize>, act: impl FnMut(&mut Rank)) {
        self.ranks[ranks].iter_mut().filter(|rank| !rank.has_failed).for_each(act);
    }

    /// A server is often idle until the next prompt comes.
    fn wait_for_work(&mut self) {
        let fleet = self.fleet;
        let draw = self.random.f64();
        let idle_ms = between(&mut self.random, 0.0, 2000.0);
        for replica in 0..fleet.replicas {
            let batch = self.batches[replica];
            let is_new = !batch.continues && !batch.was_preempted;
            let gap_ms = match fleet.fault {
                Fault::Gaps { chance, ms } if batch.continues && draw < chance => ms,
                _ if is_new && draw < 0.5 => idle_ms,
                _ => 0.0,
            };
            let all = fleet.ranks_of(replica, 0).start..fleet.ranks_of(replica, fleet.stages - 1).end;
            let drained_ms = self.ranks[all.clone()].iter().map(|rank| rank.host_ms).fold(0.0, f64::max);
            for rank in &mut self.ranks[all.clone()] {
                let until_ms = if gap_ms > 0.0 { drained_ms + gap_ms } else { rank.host_ms };
                rank.pause_host(until_ms - rank.host_ms + between(&mut self.random, 0.5, 1.5));
            }
            if batch.was_preempted && matches!(fleet.fault, Fault::Preemptions { has_rows: true, .. }) {
                self.ranks[all.start].preempt(batch.request);
            }
        }
    }

    fn begin_chunks(&mut self, replica: usize, stage: usize, is_sampled: bool) {
        let fleet = self.fleet;
        let keys = self.batches[replica].keys();
        for number in fleet.ranks_of(replica, stage) {
            let speed = self.speed(number);
            let sender = (stage > 0).then(|| &self.ranks[number - fleet.tensor_ranks]);
            let sent = sender.map(|sender| (sender.card_ms, sender.has_failed));
            let rank = &mut self.ranks[number];
            rank.begin_chunk(self.step, &keys, is_sampled);
            if fleet.on_gpu {
                let mhz = FULL_MHZ * speed * between(&mut self.random, 0.96, 1.0);
                rank.note(format_args!(
                    r#""sm_mhz":{mhz:.0},"clock_reasons":{}"#,
                    if speed < 1.0 { HEAT } else { POWER_CAP }
                ));
            }
            if self.step == 0 {
                rank.pause_host(5.0 * fleet.chunk_ms());
            }
            if let Some((sent_ms, has_failed)) = sent {
                rank.open("collective.recv", None);
                rank.work(0.0);
                rank.work_until(sent_ms + 0.1);
                if has_failed {
                    rank.pause_host(TIMEOUT_MS + (sent_ms - rank.host_ms).max(0.0));
                    rank.fail();
                } else {
                    rank.close(r#""group":"pp:0","#);
                }
            }
            if !self.ranks[number].has_failed {
                self.usual_pauses(number);
            }
        }
    }

    /// Every chunk has a small collection and a little time in the run queue.
    fn usual_pauses(&mut self, number: usize) {
        let planted = match &self.fleet.fault {
            Fault::Stalls { kind, place, steps, .. }
                if place.rank == number && steps.contains(&self.step) =>
            {
                Some(*kind)
            }
            _ => None,
        };
        for (kind, key) in [(Stall::Collection, "gc_ms"), (Stall::RunQueue, "run_queue_ms")] {
            if planted != Some(kind) {
                let ms = 0.2 * scatter(&mut self.random, 0.7);
                self.ranks[number].pause_host(ms);
                self.ranks[number].note(format_args!(r#""{key}":{ms:.3}"#));
            }
        }
    }

    fn speed(&self, number: usize) -> f64 {
        match self.fleet.fault {
            Fault::Throttle { rank, from_step, speed } if rank == number && self.step >= from_step => speed,
            _ => 1.0,
        }
    }

    fn run_layer(&mut self, stage: usize, layer: usize) {
        let fleet = self.fleet;
        let is_dense = layer < fleet.dense_layers;
        let groups: Vec<_> = (0..fleet.replicas).map(|replica| fleet.ranks_of(replica, stage)).collect();
        for (replica, group) in groups.iter().enumerate() {
            let batch = self.batches[replica];
            self.each(group.clone(), |rank| rank.open("layer", Some(layer)));
            if fleet.has_gather {
                self.compute(group.clone(), "indexer.gather", layer, 0.05 + batch.prefix as f64 * 5e-5);
            }
            let is_windowed = fleet.has_sliding_windows && layer % 4 != 3;
            let context = if is_windowed { batch.context().min(1024.0) } else { batch.context() };
            let knee = if fleet.has_knee && context > 16_000.0 { 1.5 } else { 1.0 };
            self.compute(
                group.clone(),
                "attention",
                layer,
                0.1 + batch.tokens() * (6e-4 + context * 4e-8) * knee,
            );
            if fleet.tensor_ranks > 1 {
                self.meet(std::slice::from_ref(group), "collective.all_reduce", "tp:0", layer);
            }
            let (phase, ms_per_token) = if is_dense { ("mlp", 2.2e-3) } else { ("moe", 1.5e-3) };
            self.compute(group.clone(), phase, layer, 0.1 + batch.tokens() * ms_per_token);
        }
        if fleet.shares_experts && !is_dense {
            self.meet(&groups, "collective.combine", "ep:0", layer);
        } else if fleet.tensor_ranks > 1 {
            groups.chunks(1).for_each(|group| self.meet(group, "collective.all_reduce", "tp:0", layer));
        }
        groups.into_iter().for_each(|group| self.each(group, |rank| rank.close("")));
    }

    fn compute(&mut self, group: Range<usize>, phase: &'static str, layer: usize, usual_ms: f64) {
        let fleet = self.fleet;
        let hot_rank = self.random.usize(group.clone());
        for number in group {
            if self.ranks[number].has_failed {
                continue;
            }
            let planted = match &fleet.fault {
                Fault::SlowRanks { ranks, phase: slow, factor }
                    if ranks.contains(&number) && slow.is_none_or(|slow| slow == phase) =>
                {
                    *factor
                }
                Fault::SlowLayer { layer: slow, factor } if (*slow, phase) == (layer, "moe") => *factor,
                Fault::HotExpert { factor } if (number, phase) == (hot_rank, "moe") => *factor,
                Fault::Drift { factor } => 1.0 + (factor - 1.0) * self.step as f64 / fleet.chunks as f64,
                _ => 1.0 / self.speed(number),
            };
            let spike = if self.random.usize(..SPANS_PER_SPIKE) == 0 { 3.0 } else { 1.0 };
            let ms = usual_ms
                * planted
                * spike
                * self.mood
                * self.slowness[number]
                * scatter(&mut self.random, fleet.noise);
            let rank = &mut self.ranks[number];
            rank.open(phase, Some(layer));
            match &fleet.fault {
                Fault::Stalls { kind, place, steps, ms }
                    if (place.rank, place.phase, place.layer) == (number, phase, layer)
                        && steps.contains(&self.step) =>
                {
                    stall(rank, *kind, ms * between(&mut self.random, 0.7, 1.3));
                }
                Fault::Failure { place, step }
                    if (place.rank, place.phase, place.layer, *step) == (number, phase, layer, self.step) =>
                {
                    rank.fail();
                    continue;
                }
                _ => {}
            }
            rank.work(ms);
            rank.close("");
        }
    }

    /// All leave once the last has arrived and the data has moved. If one has failed, the others time out.
    fn meet(&mut self, groups: &[Range<usize>], phase: &'static str, name: &str, layer: usize) {
        let members = || groups.iter().flat_map(Range::clone);
        let is_broken = members().any(|number| self.ranks[number].has_failed);
        for group in groups {
            self.each(group.clone(), |rank| {
                rank.open(phase, Some(layer));
                rank.work(0.0);
            });
        }
        let last_ms = members().map(|number| self.ranks[number].card_ms).fold(0.0, f64::max);
        let replica = groups[0].start / self.fleet.tensor_ranks / self.fleet.stages;
        let transfer_ms =
            (0.03 + self.batches[replica].tokens() * 1e-4) * scatter(&mut self.random, self.fleet.noise);
        let fields = format!(r#""group":"{name}","#);
        for group in groups {
            self.each(group.clone(), |rank| {
                if is_broken {
                    rank.pause_host(last_ms - rank.host_ms + TIMEOUT_MS);
                    return rank.fail();
                }
                rank.work_until(last_ms + transfer_ms);
                rank.close(&fields);
            });
        }
    }
}

fn stall(rank: &mut Rank, kind: Stall, ms: f64) {
    match kind {
        Stall::Kernel => return rank.work(ms),
        Stall::Collection => rank.note(format_args!(r#""gc_ms":{ms:.3}"#)),
        // Loading what was compiled takes time that no compiler counts.
        Stall::Compile => rank.note(format_args!(r#""compile_ms":{:.3}"#, 0.8 * ms)),
        Stall::AllocatorRetry => {
            rank.note(format_args!(r#""alloc_retries":1,"device_frees":9,"device_allocs":2"#))
        }
        Stall::RunQueue => rank.note(format_args!(r#""run_queue_ms":{ms:.3}"#)),
        Stall::Sleep => {}
    }
    rank.pause_host(ms);
}
