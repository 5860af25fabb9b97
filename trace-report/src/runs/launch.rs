//! One launch of a server or a job: which of its processes were stopped and which died, and what
//! their ranks are called.

use std::collections::{BTreeMap, BTreeSet};

use super::grouping;
use super::life::{Ending, Life};

/// A server's processes are killed together. One that the others outlive by more than this died alone.
const TOGETHER_NS: u64 = 1_000_000_000;

pub(crate) struct Launch<'a> {
    /// Each one's index among the lives that were given, and its life, in order of starting.
    pub(crate) members: Vec<(usize, &'a Life)>,
    /// Set if its replicas each count their ranks from 0.
    ranks_per_replica: Option<u32>,
}

/// Oldest first.
pub(crate) fn launches(lives: &[Life]) -> Vec<Launch<'_>> {
    let launch =
        |indices: Vec<usize>| Launch::new(indices.into_iter().map(|index| (index, &lives[index])).collect());
    grouping::group(lives).into_iter().map(launch).collect()
}

impl<'a> Launch<'a> {
    fn new(members: Vec<(usize, &'a Life)>) -> Self {
        let mut replicas_by_rank = BTreeMap::<u32, BTreeSet<u32>>::new();
        for (_, life) in &members {
            replicas_by_rank.entry(life.open.rank).or_default().extend(life.replica());
        }
        let mut launch = Self { members, ranks_per_replica: None };
        if replicas_by_rank.values().any(|replicas| replicas.len() > 1) {
            let seen = replicas_by_rank.keys().next_back().map(|last| last.saturating_add(1));
            launch.ranks_per_replica = launch.world_size().max(seen);
        }
        launch
    }

    pub(crate) fn lives(&self) -> impl Iterator<Item = &'a Life> {
        self.members.iter().map(|&(_, life)| life)
    }

    pub(crate) fn first(&self) -> &'a Life {
        self.members[0].1
    }

    pub(crate) fn name(&self) -> &'a str {
        self.first().open.run()
    }

    pub(crate) fn end_ns(&self) -> u64 {
        self.lives().map(Life::end_ns).max().unwrap_or(0)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.lives().any(|life| life.ending == Ending::Alive)
    }

    fn world_size(&self) -> Option<u32> {
        self.lives().filter_map(|life| life.open.world_size).max()
    }

    /// A number that no other rank of any replica has. Replicas that each count from 0 are numbered one after another.
    pub(crate) fn rank_of(&self, life: &Life) -> u32 {
        self.first_rank_of(life.replica()).saturating_add(life.open.rank)
    }

    fn first_rank_of(&self, replica: Option<u32>) -> u32 {
        self.ranks_per_replica.unwrap_or(0).saturating_mul(replica.unwrap_or(0))
    }

    pub(crate) fn ranks(&self) -> BTreeSet<u32> {
        self.lives().map(|life| self.rank_of(life)).collect()
    }

    /// The ranks that it says it has. Of replicas that count from 0, only those that were seen say so.
    pub(crate) fn stated_ranks(&self) -> Vec<std::ops::Range<u32>> {
        let Some(size) = self.world_size() else { return Vec::new() };
        let firsts: BTreeSet<_> = self.lives().map(|life| self.first_rank_of(life.replica())).collect();
        firsts.into_iter().map(|first| first..first.saturating_add(size)).collect()
    }

    pub(crate) fn is_renumbered(&self) -> bool {
        self.ranks_per_replica.is_some()
    }

    /// Whether a rank went on after this process, which is none of its own, had ended.
    pub(crate) fn outlived(&self, other: &Life) -> bool {
        self.lives().any(|life| {
            life.shares_clock_with(other) && life.end_ns().saturating_sub(other.end_ns()) > TOGETHER_NS
        })
    }

    /// Whether it ended while idle, and so did the rest of its server.
    pub(crate) fn was_stopped(&self, life: &Life) -> bool {
        if life.ending != Ending::Idle {
            return false;
        }
        // A replica that came back was restarted, and the other replicas were meant to go on.
        let came_back =
            self.lives().any(|later| later.is_same_rank_as(life) && later.start_ns > life.end_ns());
        let is_peer = |other: &&Life| {
            !other.is_same_rank_as(life)
                && other.start_ns <= life.end_ns()
                && (!came_back || other.replica() == life.replica())
        };
        !self.lives().filter(is_peer).any(|peer| {
            // Ranks start together, so the gap between their starts bounds that between their hosts' clocks.
            let skew_ns =
                if peer.shares_clock_with(life) { 0 } else { peer.start_ns.abs_diff(life.start_ns) };
            peer.end_ns().saturating_sub(life.end_ns()) > TOGETHER_NS.saturating_add(skew_ns)
        })
    }
}
