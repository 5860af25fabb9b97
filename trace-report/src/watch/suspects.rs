//! Which rank is to blame for a stall.

use std::collections::BTreeSet;

use trace_runtime::__private::schema::phase::{RECEIVE, is_collective};

use super::{RankState, RankStatus};
use crate::model::Layer;

/// A stalled rank that is in neither list may be either.
#[derive(Default)]
pub(super) struct Blame {
    pub(super) waiting_ranks: Vec<u32>,
    pub(super) suspect_ranks: Vec<u32>,
}

/// The collective that a rank is in.
#[derive(Clone, Copy)]
struct Call<'a> {
    phase: &'a str,
    /// Its chunk and layer.
    place: (Option<u64>, Option<i64>),
}

/// A host runs ahead of its GPU, so where the GPU has work, that is where the rank is.
fn call(rank: &RankStatus) -> Option<Call<'_>> {
    let number =
        |layer: &Option<Layer>| if let Some(Layer::Number(number)) = layer { Some(*number) } else { None };
    if rank.streams.is_empty() {
        return rank.threads.iter().find_map(|thread| {
            let phase = thread.open.iter().find(|phase| is_collective(phase))?;
            Some(Call { phase, place: (thread.step, number(&thread.layer)) })
        });
    }
    let stream = rank.streams.iter().find(|stream| stream.started && is_collective(&stream.phase))?;
    Some(Call { phase: &stream.phase, place: (stream.step, number(&stream.layer)) })
}

fn place(rank: &RankStatus) -> Option<(Option<u64>, Option<i64>)> {
    call(rank).map(|call| call.place)
}

fn is_down(rank: &RankStatus) -> bool {
    rank.state == RankState::Dead || rank.frozen
}

fn is_stalled_without_spans(rank: &RankStatus) -> bool {
    rank.state == RankState::Stalled
        && call(rank).is_none()
        && rank.streams.is_empty()
        && rank.threads.iter().all(|thread| thread.is_unrecorded)
}

/// In a partial view, ranks may be running on a host that cannot be seen.
pub(super) fn find(ranks: &[RankStatus], missing: &[u32], is_view_partial: bool) -> Blame {
    let job = Job::new(ranks, missing.is_empty() && !is_view_partial, is_view_partial);
    let mut suspects: BTreeSet<_> =
        ranks.iter().filter(|rank| job.is_suspect(rank)).map(|rank| rank.rank).collect();
    if !job.in_collective.is_empty() && !is_view_partial {
        suspects.extend(missing);
    }
    let is_waiting = |rank: &&RankStatus| {
        rank.state == RankState::Stalled
            && !suspects.contains(&rank.rank)
            && (call(rank).is_some() || job.has_peer_down(rank))
    };
    let waiting_ranks = ranks.iter().filter(is_waiting).map(|rank| rank.rank).collect();
    Blame { waiting_ranks, suspect_ranks: Vec::from_iter(suspects) }
}

struct Job<'a> {
    ranks: &'a [RankStatus],
    /// Those that are stalled in one.
    in_collective: Vec<&'a RankStatus>,
    /// Of those, the ones whose whole group has arrived, so that they wait for another stage or replica.
    held_from_outside: Vec<&'a RankStatus>,
    /// Whether its replicas run in step.
    is_joined: bool,
    is_view_partial: bool,
}

impl<'a> Job<'a> {
    fn new(ranks: &'a [RankStatus], has_all_ranks: bool, is_view_partial: bool) -> Self {
        let is_in_collective =
            |rank: &&RankStatus| rank.state == RankState::Stalled && !rank.frozen && call(rank).is_some();
        let in_collective: Vec<_> = ranks.iter().filter(is_in_collective).collect();
        let group_of = |rank: &'a RankStatus| ranks.iter().filter(move |peer| peer.group() == rank.group());
        let has_whole_group =
            |rank: &&'a RankStatus| has_all_ranks && group_of(rank).all(|peer| place(peer) == place(rank));
        let held_from_outside: Vec<_> = in_collective.iter().copied().filter(has_whole_group).collect();
        // A rank that is a whole replica has nobody else to make a collective with.
        let is_whole_replica =
            |rank: &&RankStatus| ranks.iter().filter(|peer| peer.replica == rank.replica).count() == 1;
        let shares_experts =
            |rank: &'a RankStatus| has_all_ranks && rank.expert_ranks > Some(group_of(rank).count() as u32);
        let is_joined = ranks.iter().any(|rank| rank.meets_other_replicas || shares_experts(rank))
            || held_from_outside.iter().any(is_whole_replica);
        Self { ranks, in_collective, held_from_outside, is_joined, is_view_partial }
    }

    fn is_suspect(&self, rank: &RankStatus) -> bool {
        match rank.state {
            _ if is_down(rank) => true,
            _ if self.has_peer_down(rank) => false,
            RankState::Stalled if call(rank).is_none() => !self.may_wait_unseen(rank),
            RankState::Unknown => false,
            _ => self.is_awaited_by_its_group(rank) || self.is_awaited_from_outside(rank),
        }
    }

    /// Not every collective has a probe, so a rank may be waiting for that peer wherever it seems to be.
    fn has_peer_down(&self, rank: &RankStatus) -> bool {
        self.ranks.iter().any(|peer| is_down(peer) && (self.is_joined || peer.replica == rank.replica))
    }

    /// One that is in an earlier collective has not arrived at this one.
    fn is_awaited_by_its_group(&self, rank: &RankStatus) -> bool {
        self.in_collective.iter().any(|peer| peer.group() == rank.group() && place(rank) < place(peer))
    }

    /// Replicas and stages count their own steps, so only a rank that has no work at all is known to be behind.
    fn is_awaited_from_outside(&self, rank: &RankStatus) -> bool {
        let waits_for_it = |peer: &&RankStatus| match call(peer) {
            Some(Call { phase: RECEIVE, .. }) => {
                peer.replica == rank.replica
                    && rank.stage.is_some()
                    && peer.stage.and_then(|stage| stage.checked_sub(1)) == rank.stage
            }
            _ => self.is_joined && peer.replica != rank.replica && peer.stage == rank.stage,
        };
        rank.threads.is_empty() && rank.streams.is_empty() && self.held_from_outside.iter().any(waits_for_it)
    }

    /// Whether it is stalled in a step that has no spans, and so are others. One of them holds up the rest, in a
    /// graph or a collective with no probe, and nothing shows which.
    fn may_wait_unseen(&self, rank: &RankStatus) -> bool {
        let (replica, others): (Vec<_>, Vec<_>) =
            self.ranks.iter().partition(|peer| peer.replica == rank.replica);
        let other_may_be_late = self.is_joined && others.iter().any(|peer| call(peer).is_none());
        (replica.len() > 1 || other_may_be_late || self.is_view_partial)
            && replica.into_iter().all(is_stalled_without_spans)
    }
}
