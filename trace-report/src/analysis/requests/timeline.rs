//! Puts the times of all of a run's processes on one clock, in Unix nanoseconds, and says when each replica ran
//! which batch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use intervaltree::IntervalTree;
use jiff::Timestamp;

use crate::analysis::batches::{Batch, Part};
use crate::model::time::timestamp;
use crate::model::{Chunk, Recording, Trace};

/// A position in the data-parallel group, if there is one.
pub(crate) type Replica = Option<u32>;

pub(crate) struct Timeline<'a> {
    /// In the order of the batches that it was made from.
    pub(crate) batches: Vec<TimedBatch<'a>>,
    pub(crate) replicas: BTreeMap<Replica, Activity>,
    pub(crate) crosses_hosts: bool,
    /// Whether some rank sampled, paused or lost chunks.
    pub(crate) leaves_out_chunks: bool,
    /// What turns each monotonic clock's times into Unix times.
    offsets_ns: BTreeMap<Option<&'a str>, u64>,
}

pub(crate) struct TimedBatch<'a> {
    pub(crate) chunk: &'a Chunk,
    pub(crate) replica: Replica,
    pub(crate) start_ns: u64,
    /// `None` if no rank has its total.
    pub(crate) end_ns: Option<u64>,
    /// Whether no rank is missing that may have worked on it for longer.
    pub(crate) has_every_rank: bool,
}

/// What is known of one replica's work.
pub(crate) struct Activity {
    /// Indices into the timeline's batches.
    pub(crate) batches: IntervalTree<u64, usize>,
    /// Where chunks may have run that were not recorded.
    blind_spots: IntervalTree<u64, ()>,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(trace: &'a Trace, batches: &[Batch<'a>]) -> Self {
        let mut timeline = Self {
            batches: Vec::new(),
            replicas: BTreeMap::new(),
            crosses_hosts: false,
            leaves_out_chunks: trace.recordings.iter().any(|one| leaves_out_chunks(one) || is_excerpt(one)),
            offsets_ns: BTreeMap::new(),
        };
        for recording in trace.all_recordings() {
            if let Some(offset_ns) = recording.unix_offset_ns {
                timeline.offsets_ns.entry(recording.clock()).or_insert(offset_ns);
            }
        }
        let first_with_requests = trace.all_recordings().find(|recording| recording.has_request_rows());
        let home_clock = first_with_requests.or(trace.recordings.first()).and_then(Recording::clock);
        let whole_replicas = whole_replicas(trace);
        for batch in batches {
            let parts = parts_to_time(batch, home_clock);
            timeline.crosses_hosts |= parts.iter().any(|part| part.recording.clock() != home_clock);
            timeline.batches.push(timeline.timed(batch, &parts, whole_replicas.contains(&batch.replica())));
        }
        for replica in BTreeSet::from_iter(trace.recordings.iter().map(Recording::replica)) {
            timeline.replicas.insert(replica, timeline.activity(trace, replica));
        }
        timeline
    }

    pub(crate) fn place(&self, recording: &Recording, host_ns: u64) -> u64 {
        // Flat rows name no host, so each rank may be on its own.
        let shared = recording.clock().and_then(|clock| self.offsets_ns.get(&Some(clock)).copied());
        host_ns.wrapping_add(shared.or(recording.unix_offset_ns).unwrap_or(0))
    }

    pub(crate) fn time_of_day(&self, ns: u64) -> Option<Timestamp> {
        timestamp(ns).filter(|_| !self.offsets_ns.is_empty())
    }

    /// Whether every chunk that ran in this time, or touches it, was recorded. With no replica, all are meant.
    pub(crate) fn saw_all(&self, replica: Option<Replica>, during: &Range<u64>) -> bool {
        let widened = during.start.saturating_sub(1)..during.end.saturating_add(1);
        let mut meant =
            self.replicas.iter().filter(|(own, _)| replica.is_none_or(|replica| replica == **own));
        !self.replicas.is_empty()
            && meant.all(|(_, activity)| activity.blind_spots.query(widened.clone()).next().is_none())
    }

    fn timed(&self, batch: &Batch<'a>, parts: &[Part<'a>], is_replica_whole: bool) -> TimedBatch<'a> {
        let timed = parts.iter().filter(|part| part.chunk.is_timed());
        let start_ns =
            timed.clone().map(|part| self.place(part.recording, part.chunk.running_ns.start)).min();
        TimedBatch {
            chunk: batch.chunk(),
            has_every_rank: is_replica_whole
                && batch.is_on_every_rank
                && parts.iter().all(|part| part.chunk.is_timed()),
            replica: batch.replica(),
            start_ns: start_ns.unwrap_or_else(|| self.place(parts[0].recording, parts[0].chunk.begin_ns)),
            end_ns: timed.map(|part| self.place(part.recording, part.chunk.running_ns.end)).max(),
        }
    }

    fn activity(&self, trace: &Trace, replica: Replica) -> Activity {
        let own = self.batches.iter().enumerate().filter(|(_, batch)| batch.replica == replica);
        let batches = own.filter_map(|(index, batch)| Some((batch.start_ns..batch.end_ns?, index))).collect();
        // Its ranks run the same steps, so the lowest stands for all. A restart of it has a recording of its own.
        let ranks = trace.recordings.iter().filter(|recording| recording.replica() == replica);
        let lowest = ranks.clone().map(|recording| recording.rank).min();
        let leads = ranks.filter(|recording| Some(recording.rank) == lowest);
        let blind_spots =
            leads.flat_map(|recording| self.blind_spots(recording)).map(|spot| (spot, ())).collect();
        Activity { batches, blind_spots }
    }

    /// Steps are numbered whether they are recorded or not, so a missing number is a missing chunk.
    fn blind_spots(&self, recording: &Recording) -> Vec<Range<u64>> {
        let mut spots = Vec::new();
        let mut next_step = 0;
        let mut seen_until_ns = 0;
        for chunk in recording.chunks.iter().filter(|chunk| chunk.is_timed()) {
            let start_ns = self.place(recording, chunk.running_ns.start);
            if chunk.step != next_step {
                spots.push(seen_until_ns.min(start_ns)..start_ns);
            }
            next_step = chunk.step.saturating_add(1);
            seen_until_ns = self.place(recording, chunk.running_ns.end);
        }
        let last_counts = recording.close.as_ref().or(recording.idle.as_ref());
        let has_all_steps = last_counts.is_some_and(|counts| {
            let left_out =
                counts.pt_unsampled_chunks.or(counts.pt_paused_chunks).is_some() || counts.lost > 0;
            !left_out && recording.chunks.last().is_none_or(Chunk::is_timed)
        });
        // An excerpt's last row has no such counts, and is dated at the next chunk that it leaves out.
        if !has_all_steps || (is_excerpt(recording) && leaves_out_chunks(recording)) {
            spots.push(seen_until_ns..u64::MAX);
        } else if recording.final_counts().is_none() || is_excerpt(recording) {
            spots.push(self.place(recording, recording.last_alive_ns).max(seen_until_ns)..u64::MAX);
        }
        spots
    }
}

fn is_excerpt(recording: &Recording) -> bool {
    recording.open.as_ref().is_some_and(|open| open.pt_excerpt)
}

fn leaves_out_chunks(recording: &Recording) -> bool {
    let is_sampled = recording.open.as_ref().and_then(|open| open.sample).is_some_and(|sample| sample < 1.0);
    is_sampled || recording.has_pauses_or_gaps()
}

/// The replicas that have all their ranks here. A missing rank does not say which it belongs to.
fn whole_replicas(trace: &Trace) -> BTreeSet<Replica> {
    let mut ranks = BTreeMap::<_, BTreeSet<_>>::new();
    for recording in &trace.recordings {
        ranks.entry(recording.replica()).or_default().insert(recording.rank);
    }
    let has_all = trace.missing_ranks().is_none();
    let sizes = || ranks.values().map(BTreeSet::len);
    // Beside a smaller replica, the largest is taken to be whole.
    let whole_size = sizes().max().filter(|&largest| sizes().any(|size| size < largest));
    ranks
        .iter()
        .filter(|(_, own)| has_all || Some(own.len()) == whole_size)
        .map(|(replica, _)| *replica)
        .collect()
}

/// Another host's wall clock may be off, so its ranks count only where they run a stage that this host lacks.
fn parts_to_time<'a>(batch: &Batch<'a>, home_clock: Option<&str>) -> Vec<Part<'a>> {
    let is_home = |part: &Part<'_>| part.recording.clock() == home_clock;
    let home_stages: BTreeSet<_> =
        batch.parts.iter().filter(|part| is_home(part)).map(|part| part.recording.pipeline_stage()).collect();
    let is_needed =
        |part: &Part<'_>| is_home(part) || !home_stages.contains(&part.recording.pipeline_stage());
    batch.parts.iter().copied().filter(is_needed).collect()
}
