//! Which rank is to blame for a stall.

use std::collections::BTreeSet;

use super::{RankState, RankStatus};
use crate::model::{Layer, is_collective};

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

/// The ranks that are stalled in a collective, and the suspects.
pub(super) fn find(ranks: &[RankStatus], missing: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let is_waiting = |rank: &&RankStatus| rank.state == RankState::Stalled && collective(rank).is_some();
    let waiting: Vec<_> = ranks.iter().filter(is_waiting).collect();
    let is_awaited = |rank: &RankStatus| {
        let mut peers = waiting.iter().filter(|peer| peer.group == rank.group);
        // One that is in an earlier collective has not arrived at this one.
        rank.state != RankState::Unknown && peers.any(|peer| collective(rank) < collective(peer))
    };
    let is_suspect = |rank: &&RankStatus| match rank.state {
        RankState::Dead => true,
        RankState::Stalled if collective(rank).is_none() => true,
        _ => is_awaited(rank),
    };
    let mut suspects: BTreeSet<_> = ranks.iter().filter(is_suspect).map(|rank| rank.rank).collect();
    suspects.extend(missing.iter().filter(|_| !waiting.is_empty()));
    let waiting = waiting.iter().map(|rank| rank.rank).filter(|rank| !suspects.contains(rank)).collect();
    (waiting, Vec::from_iter(suspects))
}
