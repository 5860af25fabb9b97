//! The ranks of one pipeline stage of one replica. They do the same work in each chunk, so they are each other's peers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;

use super::CauseKind;
use crate::analysis::batches::{AllBatches, Part};
use crate::analysis::collectives::{ChunkWaits, Waits};
use crate::analysis::cost::Point;
use crate::analysis::cost::like_chunks::{LikeChunks, MIN_CHUNKS};
use crate::analysis::cost::pace::Pace;
use crate::analysis::cost::paths::{Path, Paths};
use crate::model::{Clock, PhaseKey, Shape, Trace};
use crate::statistics::{lower_median, percentile};

/// NVML's reasons for holding a clock down: the power cap, a hardware slowdown, two for heat, and the power brake.
const THROTTLE_REASONS: u64 = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;
/// A card that is held down by less than this is at its usual speed.
const THROTTLED_BELOW: f64 = 0.93;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct StageId {
    pub(super) replica: Option<u32>,
    pub(super) position: Option<u32>,
    pub(super) clock: Clock,
    /// Unsampled chunks have only their totals, so they are compared among themselves.
    pub(super) is_sampled: bool,
}

pub(super) struct Stage<'a> {
    pub(super) trace: &'a Trace,
    pub(super) id: StageId,
    /// The selected ones that ran whole, in order.
    pub(super) chunks: Vec<StageChunk<'a>>,
    /// Whether an unsampled chunk's total may hold a wait for another replica or stage.
    pub(super) waits_for_others: bool,
    /// The ranks that are slower than their peers.
    pub(super) slow_ranks: BTreeSet<u32>,
    pub(super) pace: Option<Pace>,
    /// Of [`StageChunk::typical_ms`], at the pace that the run began with.
    pub(super) like: LikeChunks,
    like_by_phase: RefCell<HashMap<PhaseKey, Rc<LikeChunks>>>,
}

pub(super) struct StageChunk<'a> {
    /// An index into all batches.
    pub(super) batch: usize,
    pub(super) shape: Shape,
    pub(super) path: Path,
    /// A rank's first chunk loads kernels and fills caches. That is not wrong, and says nothing of the others.
    pub(super) is_warm_up: bool,
    /// In order of rank. There is at least one.
    pub(super) ranks: Vec<RankChunk<'a>>,
}

pub(super) struct RankChunk<'a> {
    pub(super) part: Part<'a>,
    pub(super) waits: ChunkWaits,
    /// Its time outside collectives.
    pub(super) own_ms: f64,
    /// That, less any measured pause.
    pub(super) unpaused_ms: f64,
    /// That, less all else that has been explained.
    pub(super) left_ms: f64,
    /// A measured pause, and its length.
    pub(super) pause: Option<(CauseKind, f64)>,
    /// Its card's clock as a share of the usual, if something held it down.
    pub(super) throttled_to: Option<f64>,
}

impl RankChunk<'_> {
    pub(super) fn rank(&self) -> u32 {
        self.part.recording.rank
    }

    pub(super) fn is_undisturbed(&self) -> bool {
        self.pause.is_none() && self.throttled_to.is_none()
    }

    /// Contention stretches all its phases alike, so what is left of its time can still be compared, if roughly.
    pub(super) fn is_contended(&self) -> bool {
        matches!(self.pause, Some((CauseKind::CpuContention, _)))
    }

    /// Without any contention.
    pub(super) fn uncontended_ms(&self, key: PhaseKey) -> f64 {
        let share = if self.is_contended() { self.unpaused_ms / self.own_ms } else { 1.0 };
        share * self.self_ms(key)
    }

    pub(super) fn self_ms(&self, key: PhaseKey) -> f64 {
        self.part.costs().find(|cost| cost.key == key).map_or(0.0, |cost| cost.self_ms.into())
    }
}

impl<'a> StageChunk<'a> {
    pub(super) fn step(&self) -> u64 {
        self.ranks[0].part.chunk.step
    }

    /// The undisturbed ranks, if there are any.
    pub(super) fn yardsticks(&self) -> impl Iterator<Item = &RankChunk<'a>> + Clone {
        let are_all_disturbed = !self.ranks.iter().any(RankChunk::is_undisturbed);
        self.ranks.iter().filter(move |rank| are_all_disturbed || rank.is_undisturbed())
    }

    /// What is left of an ordinary rank's time.
    pub(super) fn typical_ms(&self) -> f64 {
        if self.is_unsampled() {
            // Such a total holds the wait for any other rank, and only that rank's own has the reason taken out.
            return self.ranks.iter().map(|rank| rank.left_ms).fold(f64::INFINITY, f64::min);
        }
        lower_median(self.yardsticks().map(|rank| rank.left_ms))
    }

    fn is_unsampled(&self) -> bool {
        self.ranks[0].part.chunk.is_unsampled
    }

    pub(super) fn typical_self_ms(&self, key: PhaseKey) -> f64 {
        lower_median(self.yardsticks().map(|rank| rank.self_ms(key)))
    }

    pub(super) fn total_ms(&self) -> f64 {
        self.ranks.iter().map(|rank| rank.part.total_ms()).fold(0.0, f64::max)
    }

    /// Whether no rank shows what it takes at full speed.
    pub(super) fn is_throttled(&self) -> bool {
        let mut throttled = self.ranks.iter().map(|rank| rank.throttled_to.is_some());
        if self.is_unsampled() { throttled.any(|is| is) } else { throttled.all(|is| is) }
    }

    pub(super) fn point(&self, ms: f64) -> Point {
        Point { shape: self.shape, path: self.path, ms }
    }
}

impl<'a> Stage<'a> {
    /// Those after the warm-up, with their indices.
    pub(super) fn warm_chunks(&self) -> impl Iterator<Item = (usize, &StageChunk<'a>)> + Clone {
        self.chunks.iter().enumerate().filter(|(_, chunk)| !chunk.is_warm_up)
    }

    /// The warm ones that ran at full speed, or all warm ones if too few did.
    pub(super) fn ordinary_chunks(&self) -> Vec<(usize, &StageChunk<'a>)> {
        let unthrottled: Vec<_> = self.warm_chunks().filter(|(_, chunk)| !chunk.is_throttled()).collect();
        if unthrottled.len() >= MIN_CHUNKS { unthrottled } else { self.warm_chunks().collect() }
    }

    pub(super) fn learn_usual_times(&mut self) {
        self.like = self.like_chunks(StageChunk::typical_ms);
        self.like_by_phase.take();
    }

    pub(super) fn like_chunks(&self, ms: impl Fn(&StageChunk<'a>) -> f64) -> LikeChunks {
        let chunks = self.ordinary_chunks().into_iter();
        LikeChunks::new(chunks.map(|(index, chunk)| chunk.point(ms(chunk) / self.pace_at(index))))
    }

    pub(super) fn pace_at(&self, index: usize) -> f64 {
        self.pace.as_ref().map_or(1.0, |pace| pace.at(index))
    }

    /// What a rank's own work in this chunk should have taken.
    pub(super) fn usual_ms(&self, index: usize) -> Option<f64> {
        let chunk = &self.chunks[index];
        Some(self.like.usual_ms(&chunk.shape, chunk.path)? * self.pace_at(index)).filter(|ms| *ms > 0.0)
    }

    /// A phase's usual self time in a chunk like this one, at the pace that the run began with.
    pub(super) fn usual_self_ms(&self, key: PhaseKey, chunk: &StageChunk<'_>) -> f64 {
        let learn = || Rc::new(self.like_chunks(|chunk| chunk.typical_self_ms(key)));
        let like = self.like_by_phase.borrow_mut().entry(key).or_insert_with(learn).clone();
        like.usual_ms(&chunk.shape, chunk.path).unwrap_or(0.0)
    }

    /// Those that are no collectives, in order of their names.
    pub(super) fn own_phases(&self, rank: &RankChunk<'_>) -> Vec<PhaseKey> {
        let keys = rank.part.costs().map(|cost| cost.key);
        let mut keys: Vec<_> = keys.filter(|key| !self.trace.is_collective(*key)).collect();
        keys.sort_by_key(|key| self.trace.phase(*key));
        keys
    }
}

pub(super) fn stages<'a>(trace: &'a Trace, batches: &'a AllBatches<'a>, waits: &Waits) -> Vec<Stage<'a>> {
    let paths = Paths::new(trace, batches.sampled().iter().filter(|batch| batch.is_selected()));
    let usual_mhz = usual_mhz(batches);
    let mut by_id = BTreeMap::<StageId, Vec<StageChunk<'a>>>::new();
    for (index, batch) in batches.all.iter().enumerate().filter(|(_, batch)| !batch.is_captured()) {
        let mut by_position = BTreeMap::<_, Vec<_>>::new();
        for (place, &part) in batch.parts.iter().enumerate() {
            let own_ms = part.own_ms(trace);
            by_position.entry(part.recording.pipeline_stage()).or_default().push(RankChunk {
                part,
                waits: waits.by_chunk.get(index).map(|by_part| by_part[place]).unwrap_or_default(),
                own_ms,
                unpaused_ms: own_ms,
                left_ms: own_ms,
                pause: None,
                throttled_to: throttled_to(&part, &usual_mhz),
            });
        }
        let path = paths.of(batch);
        for (position, ranks) in by_position {
            let first = ranks[0].part;
            let is_usable = |rank: &RankChunk<'_>| {
                let chunk = rank.part.chunk;
                chunk.is_selected && chunk.is_whole && !chunk.has_failed && rank.part.clock() == first.clock()
            };
            if ranks.iter().all(is_usable) && first.total_ms() > 0.0 {
                let is_sampled = !first.chunk.is_unsampled;
                let id = StageId { replica: batch.replica(), position, clock: first.clock(), is_sampled };
                let is_warm_up = ranks.iter().any(|rank| rank.part.recording.is_first(rank.part.chunk));
                let shape = first.chunk.shape;
                by_id.entry(id).or_default().push(StageChunk {
                    batch: index,
                    shape,
                    path,
                    is_warm_up,
                    ranks,
                });
            }
        }
    }
    let stage = |(id, chunks): (StageId, _)| Stage {
        trace,
        id,
        chunks,
        waits_for_others: waits.joins_replicas || id.position > Some(0),
        slow_ranks: BTreeSet::new(),
        pace: None,
        like: LikeChunks::new([]),
        like_by_phase: RefCell::default(),
    };
    by_id.into_iter().map(stage).collect()
}

pub(super) fn judged_batches(stages: &[Stage<'_>]) -> usize {
    let judged = stages.iter().flat_map(|stage| {
        stage
            .warm_chunks()
            .filter(|(index, _)| stage.usual_ms(*index).is_some())
            .map(|(_, chunk)| chunk.batch)
    });
    judged.collect::<BTreeSet<_>>().len()
}

/// The speed that each model of card reaches in the window.
fn usual_mhz<'a>(batches: &AllBatches<'a>) -> BTreeMap<&'a BTreeSet<String>, f64> {
    let mut by_card = BTreeMap::<_, Vec<f64>>::new();
    for part in batches.all.iter().flat_map(|batch| &batch.parts).filter(|part| part.chunk.is_in_window) {
        if let Some(mhz) = part.chunk.evidence.as_ref().and_then(|evidence| evidence.sm_mhz) {
            by_card.entry(&part.recording.cards).or_default().push(mhz.into());
        }
    }
    by_card.into_iter().map(|(card, mut speeds)| (card, percentile(&mut speeds, 0.95))).collect()
}

fn throttled_to(part: &Part<'_>, usual_mhz: &BTreeMap<&BTreeSet<String>, f64>) -> Option<f64> {
    let evidence = part.chunk.evidence.as_ref()?;
    let share = f64::from(evidence.sm_mhz?) / usual_mhz.get(&part.recording.cards)?;
    (evidence.clock_reasons & THROTTLE_REASONS != 0 && share < THROTTLED_BELOW).then_some(share)
}
