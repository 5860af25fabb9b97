//! Says who took part in each collective call. The members of a group make its calls in the same order.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use trace_runtime::__private::schema::group;

use super::{rounds, siblings};
use crate::analysis::batches::{Batch, Part};
use crate::model::{CollectiveCall, Recording, Trace};

/// Sibling groups are told apart by this many rounds, and this many calls in each.
const SAMPLED_ROUNDS: usize = 16;
const SAMPLED_CALLS: usize = 8;

/// One rank's part in a call that several ranks made together.
#[derive(Clone, Copy)]
pub(crate) struct Participant<'a> {
    /// The index of its batch, and that of its part in there.
    pub(crate) batch: usize,
    pub(crate) index: usize,
    pub(crate) part: Part<'a>,
    pub(crate) call: &'a CollectiveCall,
}

/// The calls that have one phase, clock and `group` field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Series {
    key: usize,
    name: Option<u32>,
}

impl Series {
    pub(super) fn of(call: &CollectiveCall) -> Self {
        Self { key: call.key.index(), name: call.group.map(|name| name.0) }
    }
}

/// The ranks that make a series of calls together have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Group {
    series: Series,
    replica: Option<u32>,
    stage: Option<u32>,
    /// Which of the groups that all of the above leave.
    sibling: (usize, usize),
}

pub(crate) struct Matching<'a, 'b> {
    batches: &'b [Batch<'a>],
    /// By series and rank.
    groups: HashMap<(Series, u32), Group>,
    /// The batches that ran in step, by index. Each is in one.
    pub(super) rounds: Vec<Vec<usize>>,
    across_replicas: HashSet<Series>,
    /// Those too, and any whose name says so, even if its replicas were never recorded at one time.
    maybe_across_replicas: HashSet<Series>,
    replicas: usize,
    is_sampled: bool,
    has_all_ranks: bool,
}

impl<'a, 'b> Matching<'a, 'b> {
    pub(crate) fn new(trace: &Trace, batches: &'b [Batch<'a>]) -> Self {
        let sample = |recording: &Recording| recording.open.as_ref()?.sample;
        let mut matching = Self {
            batches,
            groups: HashMap::default(),
            rounds: (0..batches.len()).map(|batch| vec![batch]).collect(),
            across_replicas: HashSet::default(),
            maybe_across_replicas: HashSet::default(),
            replicas: BTreeSet::from_iter(trace.recordings.iter().map(Recording::replica)).len(),
            is_sampled: trace.recordings.iter().filter_map(sample).any(|sample| sample < 1.0),
            has_all_ranks: trace.missing_ranks().is_none(),
        };
        for (series, kind) in all_series(trace, batches) {
            if matching.replicas > 1 && !is_stated_within_replicas(trace, kind) {
                matching.look_across_replicas(series, kind);
            }
            matching.add_stated_groups(trace, series, kind);
        }
        matching.split_siblings();
        matching
    }

    pub(super) fn may_join_replicas(&self) -> bool {
        !self.maybe_across_replicas.is_empty()
    }

    fn look_across_replicas(&mut self, series: Series, kind: &str) {
        if let Some(rounds) = rounds::find(self.batches, series) {
            if self.across_replicas.is_empty() {
                self.rounds = rounds;
            }
            self.across_replicas.insert(series);
        }
        if self.across_replicas.contains(&series) || group::ACROSS_REPLICAS.contains(&kind) {
            self.maybe_across_replicas.insert(series);
        }
    }

    /// Where positions in a group repeat, the first rank with each is in the first sibling, and so on.
    fn add_stated_groups(&mut self, trace: &Trace, series: Series, kind: &str) {
        let mut holders = HashMap::<_, BTreeSet<u32>>::default();
        for recording in &trace.recordings {
            let replica = recording.replica().filter(|_| !self.across_replicas.contains(&series));
            // Pipeline stages share their chunks, but no other group.
            let stage = recording.pipeline_stage().filter(|_| kind != group::PIPELINE);
            let mut sibling = 0;
            if let Some(position) = position(recording, kind) {
                let ranks = holders.entry((replica, stage, position)).or_default();
                ranks.insert(recording.rank);
                sibling = ranks.len();
            }
            self.groups
                .insert((series, recording.rank), Group { series, replica, stage, sibling: (sibling, 0) });
        }
    }

    fn split_siblings(&mut self) {
        let mut samples = HashMap::<Group, Vec<Vec<Participant<'a>>>>::default();
        let is_in_window = |round: &&Vec<usize>| self.batches[round[0]].chunk().is_in_window;
        let rounds: Vec<_> = self.rounds.iter().filter(is_in_window).collect();
        for round in rounds.iter().step_by(rounds.len().div_ceil(SAMPLED_ROUNDS).max(1)) {
            self.for_each_group(round, |group, by_rank| {
                let count = by_rank[0].len();
                let calls = (0..count).step_by(count.div_ceil(SAMPLED_CALLS));
                let members = |call: usize| by_rank.iter().map(|calls| calls[call].1).collect();
                samples.entry(group).or_default().extend(calls.map(members));
            });
        }
        for (group, calls) in samples {
            for (rank, sibling) in siblings::split(&calls) {
                self.groups
                    .insert((group.series, rank), Group { sibling: (group.sibling.0, sibling), ..group });
            }
        }
    }

    /// Calls `visit` with the participants of each call that can be matched, and with whether those are all.
    pub(crate) fn for_each_call(&self, mut visit: impl FnMut(&[Participant<'a>], bool)) {
        let mut members = Vec::new();
        for round in &self.rounds {
            self.for_each_group(round, |group, by_rank| {
                let lacks_replicas =
                    self.maybe_across_replicas.contains(&group.series) && round.len() < self.replicas;
                // A replica that only decodes is not the late one, but one that was not sampled may be.
                if lacks_replicas && self.is_sampled {
                    return;
                }
                for call in 0..by_rank[0].len() {
                    members.clear();
                    members.extend(by_rank.iter().map(|calls| calls[call].1));
                    visit(&members, self.has_all_ranks && !lacks_replicas);
                }
            });
        }
    }

    /// Gives `visit` each group's calls in a round, by rank, if they are as many on each of several ranks.
    fn for_each_group(&self, round: &[usize], mut visit: impl FnMut(Group, &[&[(Group, Participant<'a>)]])) {
        let mut entries = Vec::new();
        for &batch in round {
            let parts = &self.batches[batch].parts;
            // With a span missing, the rest would be paired wrongly.
            if !parts.iter().all(|part| part.chunk.is_whole) {
                continue;
            }
            for (index, &part) in parts.iter().enumerate() {
                for call in &part.chunk.collective_calls {
                    let group = self.groups[&(Series::of(call), part.recording.rank)];
                    entries.push((group, Participant { batch, index, part, call }));
                }
            }
        }
        entries.sort_by_key(|(group, _)| *group);
        for of_group in entries.chunk_by(|a, b| a.0 == b.0) {
            let by_rank: Vec<_> =
                of_group.chunk_by(|(_, a), (_, b)| (a.batch, a.index) == (b.batch, b.index)).collect();
            if by_rank.len() >= 2 && by_rank.iter().all(|calls| calls.len() == by_rank[0].len()) {
                visit(of_group[0].0, &by_rank);
            }
        }
    }
}

/// Each with its kind of group, which is `tp` for `tp:0` or `tp:0@8`. The one with the most calls is first.
fn all_series<'a>(trace: &'a Trace, batches: &[Batch<'_>]) -> Vec<(Series, &'a str)> {
    let mut found = HashMap::<Series, (usize, &CollectiveCall)>::default();
    for call in batches.iter().flat_map(|batch| &batch.parts).flat_map(|part| &part.chunk.collective_calls) {
        found.entry(Series::of(call)).or_insert((0, call)).0 += 1;
    }
    let name = |call: &CollectiveCall| call.group.map_or("", |name| &trace.names[name]);
    let mut found = Vec::from_iter(found);
    found.sort_by_key(|&(_, (count, call))| (usize::MAX - count, trace.phase(call.key), name(call)));
    found.into_iter().map(|(series, (_, call))| (series, group::kind(name(call)))).collect()
}

fn position(recording: &Recording, kind: &str) -> Option<u32> {
    recording.open.as_ref()?.groups.get(kind).copied()
}

/// Whether each replica numbers its ranks in such a group anew.
fn is_stated_within_replicas(trace: &Trace, kind: &str) -> bool {
    let firsts = trace.recordings.iter().filter(|recording| position(recording, kind) == Some(0));
    let replicas: BTreeSet<_> = firsts.map(Recording::replica).collect();
    replicas.len() > 1 && !group::ACROSS_REPLICAS.contains(&kind)
}
