//! Tells apart chunks that ran different code, such as a CUDA graph and eager kernels, or dense and sparse attention.

use foldhash::HashMap;

use crate::analysis::batches::Batch;
use crate::model::names::Name;
use crate::model::{PhaseKey, Trace};

/// A phase marks a path if it has this much of the time of the chunks that it runs in.
const MIN_SHARE: f64 = 0.1;

/// A bit for each marking phase that a chunk has.
pub(crate) type Path = u8;

/// The costly phases that only some chunks have.
pub(crate) struct Paths(Vec<PhaseKey>);

impl Paths {
    pub(crate) fn new<'a>(trace: &Trace, batches: impl Iterator<Item = &'a Batch<'a>>) -> Self {
        #[derive(Default)]
        struct Presence {
            batches: usize,
            latest_batch: usize,
            ms: f64,
            chunks_ms: f64,
        }
        let mut by_phase = HashMap::<PhaseKey, Presence>::default();
        let mut count = 0;
        for batch in batches {
            count += 1;
            for part in &batch.parts {
                let total_ms = part.total_ms();
                for cost in part.costs().filter(|cost| !trace.is_collective(cost.key)) {
                    let presence = by_phase.entry(cost.key).or_default();
                    presence.batches += usize::from(presence.latest_batch != count);
                    presence.latest_batch = count;
                    presence.ms += f64::from(cost.total_ms);
                    presence.chunks_ms += total_ms;
                }
            }
        }
        let marks_a_path = |(key, presence): &(PhaseKey, Presence)| {
            let is_costly = presence.ms >= MIN_SHARE * presence.chunks_ms;
            presence.batches < count && (is_costly || key.phase() == Name::GRAPH_REPLAY)
        };
        let mut marking: Vec<_> = by_phase.into_iter().filter(marks_a_path).collect();
        marking.sort_by(|a, b| b.1.ms.total_cmp(&a.1.ms).then(trace.phase(a.0).cmp(trace.phase(b.0))));
        Self(marking.into_iter().take(Path::BITS as usize).map(|(key, _)| key).collect())
    }

    pub(crate) fn of(&self, batch: &Batch<'_>) -> Path {
        let has = |key| batch.parts.iter().flat_map(|part| &part.chunk.costs).any(|cost| cost.key == key);
        self.0.iter().enumerate().filter(|(_, key)| has(**key)).map(|(bit, _)| 1 << bit).sum()
    }

    pub(crate) fn marking_phases(&self) -> &[PhaseKey] {
        &self.0
    }
}
