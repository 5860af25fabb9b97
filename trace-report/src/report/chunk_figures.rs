//! The figures of a report that come from its chunks. A long trace's are added a portion at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::analysis::batches::AllBatches;
use crate::analysis::causes::Diagnosis;
use crate::analysis::collectives::{WaitTotals, waits};
use crate::analysis::cost::limits::{Limit, limits};
use crate::analysis::cost::samples::Samples;
use crate::analysis::growth::{Growing, growth};
use crate::analysis::prefix::PrefixSums;
use crate::analysis::problems::Disagreements;
use crate::analysis::request_path::{RequestPath, request_path};
use crate::model::{Chunk, Recording, Trace};

const PREFIX_RANGES: usize = 4;

#[derive(Default)]
pub(super) struct ChunkFigures {
    pub(super) disagreements: Disagreements,
    pub(super) diagnosis: Diagnosis,
    pub(super) waits: WaitTotals,
    pub(super) prefixes: PrefixSums,
    /// From the first portion, which has more chunks than a cost model is fitted to.
    pub(super) cost_model: Option<(Growing, Vec<Limit>)>,
    pub(super) request: Option<RequestPath>,
    /// When the first chunk began, and when the last ended.
    pub(super) times: Option<(Timestamp, Timestamp)>,
    batches: usize,
    /// For each rank that the filter keeps.
    decode_steps: Vec<usize>,
}

impl ChunkFigures {
    pub(super) fn add(&mut self, trace: &Trace) {
        let all_batches = AllBatches::new(trace);
        let batches = all_batches.sampled();
        self.disagreements.add(trace, batches);
        self.batches += batches.iter().filter(|batch| batch.is_kept(trace)).count();
        self.cost_model.get_or_insert_with(|| {
            let samples = Samples::new(trace, batches);
            (growth(trace, &samples), limits(trace, &samples))
        });
        let waits = waits(trace, batches);
        self.diagnosis.add(trace, &all_batches, &waits);
        self.waits.add(waits.totals);
        self.prefixes.add(trace, PREFIX_RANGES);
        self.request =
            self.request.take().into_iter().chain(request_path(trace, batches)).reduce(RequestPath::joined);

        let times = self.times.into_iter().chain(trace.selected().flat_map(times_of));
        self.times =
            times.reduce(|(start, end), (its_start, its_end)| (start.min(its_start), end.max(its_end)));
        let only_decodes = |chunk: &&Chunk| chunk.is_selected && chunk.has_begun && !chunk.has_prefill();
        self.decode_steps.resize(trace.selected().count(), 0);
        for (steps, recording) in self.decode_steps.iter_mut().zip(trace.selected()) {
            *steps += recording.chunks.iter().filter(only_decodes).count();
        }
    }

    /// Steps that only decode have no identity, so each replica counts as many as its busiest rank.
    pub(super) fn chunks(&self, trace: &Trace) -> usize {
        let mut by_replica = BTreeMap::<_, usize>::new();
        for (&steps, recording) in self.decode_steps.iter().zip(trace.selected()) {
            let most = by_replica.entry(recording.replica()).or_default();
            *most = steps.max(*most);
        }
        self.batches + by_replica.values().sum::<usize>()
    }
}

/// Those of its sampled chunks, and of its unsampled ones.
fn times_of(recording: &Recording) -> impl Iterator<Item = (Timestamp, Timestamp)> {
    [&recording.chunks, &recording.unsampled].into_iter().filter_map(|chunks| {
        let mut chunks = chunks.iter().filter(|chunk| chunk.is_selected);
        let first = chunks.next()?;
        let last = chunks.next_back().unwrap_or(first);
        recording.time_of(first.start_ns()).zip(recording.time_of(last.running_ns.end.max(last.begin_ns)))
    })
}
