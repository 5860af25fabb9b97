//! What a chunk's `trace.chunk` row says of its time.
//!
//! A pause that surely held the chunk up is a loss by itself. Anything less sure only explains an excess that a
//! comparison has found.

use super::CauseKind::{self, Allocator, Compile, CpuContention, Gc, GpuThrottle, HostStall};
use super::ledger::{Ledger, Loss};
use super::stage::{RankChunk, Stage};
use crate::model::{Clock, Evidence};
use crate::statistics::lower_median;

/// Every chunk has some of each, so a pause counts from these shares of its chunk, and this length.
const MIN_PAUSE_SHARE: f64 = 0.05;
const MIN_CONTENTION_SHARE: f64 = 0.2;
const MIN_PAUSE_MS: f64 = 1.0;
/// A GPU has run dry from a pause if it was dry for this share of it.
const MIN_DRY_SHARE: f64 = 0.25;
/// CPython hands its lock over after 5 ms, and a thread that waits for it sleeps at least once in that time.
const GIL_TURN_MS: f64 = 6.0;
/// A sign explains an excess if it is this share of it.
const EXPLAINED_SHARE: f64 = 0.5;
/// The longest that one call of the driver's allocator is expected to take.
const DEVICE_CALL_MS: f64 = 25.0;
/// A span that waits for its GPU looks dry too. Where this much is always dry, more of it says nothing.
const MAX_USUAL_DRY_SHARE: f64 = 0.25;

pub(super) fn charge_pauses(stage: &mut Stage<'_>, ledger: &mut Ledger) {
    for chunk in &mut stage.chunks {
        for rank in &mut chunk.ranks {
            rank.pause = sure_pause(rank, stage.id.clock);
            rank.unpaused_ms = unpaused_ms(rank);
            rank.left_ms = rank.unpaused_ms;
        }
        for rank in chunk.ranks.iter().filter(|_| !chunk.is_warm_up) {
            if let Some((kind, ms)) = rank.pause {
                ledger.add(Loss { rank: Some(rank.rank()), ..Loss::new(kind, ms, stage.id, chunk) });
            }
        }
    }
    charge_constant_retries(stage, ledger);
}

fn unpaused_ms(rank: &RankChunk<'_>) -> f64 {
    let ms = (rank.own_ms - rank.pause.map_or(0.0, |(_, ms)| ms)).max(0.0);
    // Some of the contention fell inside collectives, so the rest is no less than the time on the CPU.
    let is_bounded = rank.is_contended() && rank.part.clock() == Clock::Host;
    let cpu_ms =
        rank.part.chunk.evidence.as_ref().and_then(|evidence| evidence.cpu_ms).filter(|_| is_bounded);
    cpu_ms.map_or(ms, |cpu_ms| ms.max(rank.own_ms.min(cpu_ms.into())))
}

fn sure_pause(rank: &RankChunk<'_>, clock: Clock) -> Option<(CauseKind, f64)> {
    let evidence = rank.part.chunk.evidence.as_ref()?;
    let total_ms = rank.part.total_ms();
    // A thread that mostly sleeps may not have wanted the lock.
    let has_work = evidence.cpu_ms.is_some_and(|ms| f64::from(ms) >= MIN_CONTENTION_SHARE * rank.own_ms);
    let without_gil_ms = if has_work { without_gil_ms(rank, evidence) } else { 0.0 };
    let pauses = [
        (CpuContention, run_queue_ms(rank, evidence).max(without_gil_ms), MIN_CONTENTION_SHARE),
        (Gc, evidence.gc_ms.into(), MIN_PAUSE_SHARE),
        (Compile, evidence.compile_ms.into(), MIN_PAUSE_SHARE),
    ];
    // A GPU goes on through a pause for as long as it has work queued.
    let felt = pauses.into_iter().filter_map(|(kind, ms, least_share)| {
        let felt_ms = if clock == Clock::Cuda { dry_ms(rank).min(ms) } else { ms.min(total_ms) };
        (felt_ms >= (least_share * total_ms).max(MIN_PAUSE_MS).max(MIN_DRY_SHARE * ms))
            .then_some((kind, felt_ms))
    });
    felt.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// Without the part that fell in waits for other ranks.
fn run_queue_ms(rank: &RankChunk<'_>, evidence: &Evidence) -> f64 {
    let all_ms = f64::from(evidence.run_queue_ms);
    let if_waits_spin_ms = all_ms * (1.0 - rank.waits.wait_ms / rank.part.total_ms());
    // A thread that sleeps while it waits is in no queue then, and has used the CPU only for its own work.
    let cpu_ms = evidence.cpu_ms.filter(|_| rank.part.clock() == Clock::Host);
    let if_waits_sleep_ms = cpu_ms.map_or(0.0, |cpu_ms| all_ms.min(rank.own_ms - f64::from(cpu_ms)));
    if_waits_spin_ms.max(if_waits_sleep_ms)
}

/// The time off the CPU, if the interpreter's other threads ran all through it, and this one kept asking for its turn.
fn without_gil_ms(rank: &RankChunk<'_>, evidence: &Evidence) -> f64 {
    let Some(cpu_ms) = evidence.cpu_ms else { return 0.0 };
    let wall_ms = f64::from(rank.part.chunk.wall_ms);
    let others_ms = f64::from(evidence.other_threads_cpu_ms);
    let host_wait_ms = if rank.part.clock() == Clock::Host { rank.waits.wait_ms } else { 0.0 };
    let off_ms = wall_ms - f64::from(cpu_ms) - host_wait_ms;
    let took_turns = f64::from(cpu_ms) + others_ms <= 1.25 * wall_ms && others_ms >= 0.5 * off_ms;
    let kept_asking = f64::from(evidence.voluntary_switches) * GIL_TURN_MS >= off_ms;
    if took_turns && kept_asking { off_ms.max(0.0) } else { 0.0 }
}

fn dry_ms(rank: &RankChunk<'_>) -> f64 {
    rank.part.costs().map(|cost| f64::from(cost.dry_ms)).sum()
}

/// Retries in most chunks leave no chunk to compare with.
fn charge_constant_retries(stage: &Stage<'_>, ledger: &mut Ledger) {
    let has_retried =
        |rank: &&RankChunk<'_>| rank.part.chunk.evidence.as_ref().is_some_and(|own| own.alloc_retries > 0);
    let retrying = stage.warm_chunks().filter(|(_, chunk)| chunk.ranks.iter().any(|rank| has_retried(&rank)));
    if 2 * retrying.clone().count() > stage.chunks.len() {
        for (_, chunk) in retrying {
            for rank in chunk.ranks.iter().filter(has_retried) {
                ledger.add(Loss { rank: Some(rank.rank()), ..Loss::new(Allocator, 0.0, stage.id, chunk) });
            }
        }
    }
}

/// Times in a chunk that may have held it up.
#[derive(Clone, Copy)]
struct Signs([f64; 3]);

impl Signs {
    const KINDS: [CauseKind; 3] = [Gc, CpuContention, HostStall];

    /// Without a pause that has been charged already.
    fn of(rank: &RankChunk<'_>) -> Self {
        let [gc_ms, off_cpu_ms] = rank.part.chunk.evidence.as_ref().map_or([0.0; 2], |evidence| {
            [evidence.gc_ms.into(), run_queue_ms(rank, evidence).max(without_gil_ms(rank, evidence))]
        });
        let charged_ms = rank.pause.map_or(0.0, |(_, ms)| ms);
        Self([gc_ms, off_cpu_ms, (dry_ms(rank) - charged_ms).max(0.0)])
    }
}

/// Explains a rank's excess by what is unusual in its evidence.
pub(super) struct Explainer {
    /// As shares of a chunk.
    usual: Signs,
}

impl Explainer {
    pub(super) fn new<'a>(ranks: impl Iterator<Item = &'a RankChunk<'a>>) -> Self {
        let shares: Vec<_> =
            ranks.map(|rank| Signs::of(rank).0.map(|ms| ms / rank.part.total_ms())).collect();
        Self { usual: Signs([0, 1, 2].map(|sign| lower_median(shares.iter().map(|shares| shares[sign])))) }
    }

    pub(super) fn of_stage(stage: &Stage<'_>) -> Self {
        Self::new(stage.chunks.iter().flat_map(|chunk| &chunk.ranks))
    }

    pub(super) fn explain(&self, rank: &RankChunk<'_>, excess_ms: f64) -> Option<CauseKind> {
        let none = Evidence::default();
        let evidence = rank.part.chunk.evidence.as_deref().unwrap_or(&none);
        // Loading and tuning what was compiled takes longer than the compiler says.
        if f64::from(evidence.compile_ms) >= 0.1 * excess_ms {
            return Some(Compile);
        }
        if evidence.alloc_retries > 0 {
            return Some(Allocator);
        }
        if rank.throttled_to.is_some_and(|speed| rank.own_ms * (1.0 - speed) >= EXPLAINED_SHARE * excess_ms) {
            return Some(GpuThrottle);
        }
        let usual_ms = (rank.part.total_ms() - excess_ms).max(0.0);
        let signs = Signs::of(rank).0;
        let is_unusual =
            |&sign: &usize| signs[sign] - self.usual.0[sign] * usual_ms >= EXPLAINED_SHARE * excess_ms;
        let device_calls = f64::from(evidence.device_allocs) + f64::from(evidence.device_frees);
        match Signs::KINDS[(0..3).find(is_unusual)?] {
            HostStall if device_calls * DEVICE_CALL_MS >= excess_ms => Some(Allocator),
            HostStall if self.usual.0[2] > MAX_USUAL_DRY_SHARE => None,
            kind => Some(kind),
        }
    }

    /// The cause that explains most of these excesses, if one does.
    pub(super) fn explain_most<'a>(
        &self,
        excesses: impl Iterator<Item = (&'a RankChunk<'a>, f64)>,
    ) -> Option<CauseKind> {
        let mut kinds: Vec<_> = excesses.map(|(rank, ms)| self.explain(rank, ms)).collect();
        kinds.sort();
        kinds.chunk_by(|a, b| a == b).find(|same| 2 * same.len() > kinds.len())?[0]
    }
}

/// What explains a gap before a chunk, and how much of it.
pub(super) fn pause_before(evidence: &Evidence, gap_ms: f64) -> Option<(CauseKind, f64)> {
    let pauses = [
        (Compile, evidence.compile_before_ms),
        (Gc, evidence.gc_before_ms),
        (CpuContention, evidence.run_queue_before_ms),
    ];
    let (kind, ms) = pauses.into_iter().find(|(_, ms)| f64::from(*ms) >= EXPLAINED_SHARE * gap_ms)?;
    Some((kind, f64::from(ms).min(gap_ms)))
}
