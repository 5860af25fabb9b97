//! Which rank is to blame for a stall.

use std::collections::BTreeSet;

use trace_runtime::__private::schema::phase::is_collective;

use super::{RankState, RankStatus};
use crate::model::Layer;

/// A stalled rank that is in neither list may be either.
#[derive(Default)]
pub(super) struct Blame {
    pub(super) waiting_ranks: Vec<u32>,
    pub(super) suspect_ranks: Vec<u32>,
}

/// The chunk and layer of the collective that a rank is in. A host runs ahead of its GPU, so where
/// the GPU has work, that is where the rank is.
fn collective(rank: &RankStatus) -> Option<(Option<u64>, Option<i64>)> {
    let number =
        |layer: &Option<Layer>| if let Some(Layer::Number(number)) = layer { Some(*number) } else { None };
    if rank.streams.is_empty() {
        let thread =
            rank.threads.iter().find(|thread| thread.open.iter().any(|phase| is_collective(phase)))?;
        return Some((thread.step, number(&thread.layer)));
    }
    let stream = rank.streams.iter().find(|stream| stream.started && is_collective(&stream.phase))?;
    Some((stream.step, number(&stream.layer)))
}

pub(super) fn find(ranks: &[RankStatus], missing: &[u32]) -> Blame {
    let stalled = || ranks.iter().filter(|rank| rank.state == RankState::Stalled);
    let in_collective: Vec<_> = stalled().filter(|rank| !rank.frozen && collective(rank).is_some()).collect();
    let is_down = |rank: &RankStatus| rank.state == RankState::Dead || rank.frozen;
    // Not every collective has a probe, so the others may be waiting for it wherever they seem to be.
    let has_peer_down =
        |rank: &RankStatus| ranks.iter().any(|peer| is_down(peer) && peer.replica == rank.replica);
    let is_awaited = |rank: &RankStatus| {
        let mut peers = in_collective.iter().filter(|peer| peer.group() == rank.group());
        // One that is in an earlier collective has not arrived at this one.
        rank.state != RankState::Unknown && peers.any(|peer| collective(rank) < collective(peer))
    };
    let is_suspect = |rank: &&RankStatus| match rank.state {
        _ if is_down(rank) => true,
        _ if has_peer_down(rank) => false,
        RankState::Stalled if collective(rank).is_none() => !is_replica_stalled_without_spans(rank, ranks),
        _ => is_awaited(rank),
    };
    let mut suspects: BTreeSet<_> = ranks.iter().filter(is_suspect).map(|rank| rank.rank).collect();
    if !in_collective.is_empty() {
        suspects.extend(missing);
    }
    let is_waiting = |rank: &&RankStatus| {
        !suspects.contains(&rank.rank) && (collective(rank).is_some() || has_peer_down(rank))
    };
    let waiting_ranks = stalled().filter(is_waiting).map(|rank| rank.rank).collect();
    Blame { waiting_ranks, suspect_ranks: Vec::from_iter(suspects) }
}

/// Whether its whole replica is stalled in steps that have no spans. One of them holds up the rest, in a
/// graph or a collective with no probe, and nothing shows which.
fn is_replica_stalled_without_spans(rank: &RankStatus, ranks: &[RankStatus]) -> bool {
    let is_stalled_without_spans = |rank: &RankStatus| {
        rank.state == RankState::Stalled
            && collective(rank).is_none()
            && rank.streams.is_empty()
            && rank.threads.iter().all(|thread| thread.is_unrecorded)
    };
    let replica: Vec<_> = ranks.iter().filter(|peer| peer.replica == rank.replica).collect();
    replica.len() > 1 && replica.into_iter().all(is_stalled_without_spans)
}
