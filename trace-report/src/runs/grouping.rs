//! Sorts processes into launches, so that neither two servers in one folder nor a server and its
//! restart are ever read as one.
//!
//! Processes join unless they claim to be the same rank of the same replica. The closest
//! relatives get to join first: the children of one parent, then cousins, and strangers last. Among
//! equally close ones, those that ran at the same time join before those that ran one after another.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::life::{Ending, Life};

/// Oldest first. Each launch is a list of indices into `lives`, in order of starting.
pub(super) fn group(lives: &[Life]) -> Vec<Vec<usize>> {
    let mut by_job = BTreeMap::<_, Vec<Group>>::new();
    for (index, life) in lives.iter().enumerate() {
        by_job.entry((life.open.run(), &life.open.pt_job)).or_default().push(Group::new(index, life));
    }
    // Replicas that are launched one by one have a job each, and are still one run.
    let mut by_name = BTreeMap::<_, Vec<Group>>::new();
    for ((name, _), groups) in by_job {
        by_name.entry(name).or_default().extend(join_by_kinship(groups, lives));
    }
    let mut launches: Vec<_> =
        by_name.into_values().flat_map(|groups| join_by_kinship(groups, lives)).collect();
    launches.sort_by_key(|launch| launch.order(lives));
    launches.into_iter().map(|launch| launch.members(lives)).collect()
}

/// Processes that have joined so far.
struct Group {
    by_rank: BTreeMap<u32, Vec<usize>>,
    /// The member that started first.
    first: usize,
    end_ns: u64,
    world_size: Option<u32>,
}

impl Group {
    fn new(index: usize, life: &Life) -> Self {
        let by_rank = BTreeMap::from([(life.open.rank, vec![index])]);
        Self { by_rank, first: index, end_ns: life.end_ns(), world_size: life.open.world_size }
    }

    fn order(&self, lives: &[Life]) -> (u64, u32, usize) {
        (lives[self.first].start_ns, lives[self.first].open.rank, self.first)
    }

    fn lives<'a>(&self, lives: &'a [Life]) -> impl Iterator<Item = &'a Life> {
        self.by_rank.values().flatten().map(|&index| &lives[index])
    }

    fn members(self, lives: &[Life]) -> Vec<usize> {
        let mut members: Vec<_> = self.by_rank.into_values().flatten().collect();
        members.sort_by_key(|&index| (lives[index].start_ns, index));
        members
    }

    /// `later` must not have started before this.
    fn absorb(&mut self, later: Self) {
        for (rank, indices) in later.by_rank {
            self.by_rank.entry(rank).or_default().extend(indices);
        }
        self.end_ns = self.end_ns.max(later.end_ns);
        self.world_size = self.world_size.or(later.world_size);
    }

    /// A server's first rank to start must not be taken for a missing rank of yesterday's launch.
    fn is_long_gone_for(&self, later: &Self, lives: &[Life]) -> bool {
        const LONG_NS: u64 = 2_000_000_000;
        later.lives(lives).any(|life| life.ending == Ending::Alive)
            && self.lives(lives).all(|life| !matches!(life.ending, Ending::Alive | Ending::Unknown))
            && lives[later.first].start_ns.saturating_sub(self.end_ns) > LONG_NS
    }

    fn accepts(&self, later: &Self, lives: &[Life]) -> bool {
        if self.world_size.zip(later.world_size).is_some_and(|(own, its)| own != its) {
            return false;
        }
        later.lives(lives).all(|newcomer| {
            let same_rank = self.by_rank.get(&newcomer.open.rank).into_iter().flatten();
            let holders: Vec<_> = same_rank
                .map(|&index| &lives[index])
                .filter(|holder| holder.is_same_rank_as(newcomer))
                .collect();
            holders.is_empty()
                || holders.iter().any(|holder| are_parent_and_child(holder, newcomer))
                || (holders.iter().all(|holder| holder.end_ns() <= newcomer.start_ns)
                    && self.goes_on_beside(later, newcomer, lives))
        })
    }

    /// Whether a replica that is not being replaced was still running when the newcomer started.
    fn goes_on_beside(&self, later: &Self, newcomer: &Life, lives: &[Life]) -> bool {
        let is_replaced = |replica| later.lives(lives).any(|life| life.replica() == Some(replica));
        let goes_on = |life: &Life| {
            life.end_ns() > newcomer.start_ns && life.replica().is_some_and(|replica| !is_replaced(replica))
        };
        newcomer.replica().is_some() && self.lives(lives).any(goes_on)
    }
}

/// A child that records as its parent's rank is part of its parent's launch.
fn are_parent_and_child(one: &Life, other: &Life) -> bool {
    if !one.open.pt_lineage.is_empty() || !other.open.pt_lineage.is_empty() {
        return one.descends_from(other) || other.descends_from(one);
    }
    // Release one wrote no lineage. There, a start within another's life is taken for a fork. Both
    // clocks must agree on that, since the wall clock can step back, and the other restarts at boot.
    let is_within = |start_ns: u64, its_start_ns: u64| start_ns.wrapping_sub(its_start_ns) < one.length_ns;
    one.shares_clock_with(other)
        && is_within(other.start_ns, one.start_ns)
        && is_within(other.open.host_start_ns, one.open.host_start_ns)
}

fn join_by_kinship(groups: Vec<Group>, lives: &[Life]) -> Vec<Group> {
    let families = families(&groups, lives);
    let mut groups: Vec<_> = groups.into_iter().map(Some).collect();
    let everyone = (0..groups.len()).collect();
    for family in families.into_iter().chain([everyone]) {
        join_in_order(&mut groups, family.clone(), lives, Timing::Together);
        join_in_order(&mut groups, family, lives, Timing::InTurn);
    }
    groups.into_iter().flatten().collect()
}

/// For each ancestor, youngest first, the indices of the groups that descend from it.
fn families(groups: &[Group], lives: &[Life]) -> Vec<Vec<usize>> {
    let mut by_ancestor = HashMap::<_, Vec<usize>>::default();
    for (index, group) in groups.iter().enumerate() {
        let open = &lives[group.first].open;
        for ancestor in &open.pt_lineage {
            by_ancestor.entry((open.process_space(), ancestor)).or_default().push(index);
        }
    }
    // An ancestor has all the descendants that its children have, so the smaller family is the closer.
    let mut families: Vec<_> = by_ancestor.into_values().filter(|family| family.len() > 1).collect();
    families.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    families.dedup();
    families
}

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    /// A group joins a launch that was running when it started.
    Together,
    /// It may also join the one just before it, as when ranks are recorded one at a time.
    InTurn,
}

/// A group that has joined another leaves `None` behind.
fn join_in_order(groups: &mut [Option<Group>], mut indices: Vec<usize>, lives: &[Life], timing: Timing) {
    /// Far more servers than share a folder. It bounds the work on a damaged trace.
    const MAX_CANDIDATES: usize = 256;
    indices.retain(|&index| groups[index].is_some());
    indices.sort_by_key(|&index| groups[index].as_ref().map(|group| group.order(lives)));
    let mut candidates: Vec<(usize, Group)> = Vec::new();
    for index in indices {
        let Some(group) = groups[index].take() else { continue };
        let start_ns = lives[group.first].start_ns;
        let latest = candidates
            .pop_if(|(_, launch)| timing == Timing::InTurn && !launch.is_long_gone_for(&group, lives));
        let excess = candidates.len().saturating_sub(MAX_CANDIDATES);
        let mut past: Vec<_> = candidates.drain(..excess).collect();
        past.extend(candidates.extract_if(.., |(_, launch)| launch.end_ns <= start_ns));
        for (index, launch) in past {
            groups[index] = Some(launch);
        }
        candidates.extend(latest);
        match candidates.iter_mut().find(|(_, launch)| launch.accepts(&group, lives)) {
            Some((_, launch)) => launch.absorb(group),
            None => candidates.push((index, group)),
        }
    }
    for (index, launch) in candidates {
        groups[index] = Some(launch);
    }
}
