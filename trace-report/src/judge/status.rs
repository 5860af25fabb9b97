//! What in a live server needs attention.

use trace_runtime::__private::schema::phase::is_collective;

use crate::watch::{RankState, RankStatus, Status};

const MAX_SUSPECTS: usize = 8;

/// Something that is wrong with a server now. No list in it is empty.
#[allow(missing_docs)]
pub enum Alert<'a> {
    /// The rank died, stalled on its own, or keeps others waiting.
    Suspect {
        rank: &'a RankStatus,
        is_awaited: bool,
    },
    /// They are stalled through no fault of their own. With no suspect, the interconnect may be at fault.
    Waiting {
        ranks: Vec<&'a RankStatus>,
        is_in_collective: bool,
        has_suspect: bool,
    },
    /// They are stalled, and nothing shows which holds up the others.
    Undecided(Vec<&'a RankStatus>),
    /// They have recorded nothing.
    Missing(&'a [u32]),
    WriterBlocked(Vec<&'a RankStatus>),
    NoRing(Vec<&'a RankStatus>),
}

/// The most urgent first.
pub fn alerts(status: &Status) -> Vec<Alert<'_>> {
    let ranks_where =
        |is_it: &dyn Fn(&RankStatus) -> bool| Vec::from_iter(status.ranks.iter().filter(|rank| is_it(rank)));
    let is_suspect = |rank: &RankStatus| status.suspect_ranks.contains(&rank.rank);
    let is_waiting = |rank: &RankStatus| status.waiting_ranks.contains(&rank.rank);
    let waiting = ranks_where(&is_waiting);
    let mut alerts = Vec::new();
    for rank in ranks_where(&is_suspect).into_iter().take(MAX_SUSPECTS) {
        alerts.push(Alert::Suspect { rank, is_awaited: !waiting.is_empty() });
    }
    if let Some(first) = waiting.first() {
        let mut phases = first.open.iter().chain(first.streams.iter().map(|stream| &stream.phase));
        let is_in_collective = phases.any(|phase| is_collective(phase));
        let has_suspect = !status.suspect_ranks.is_empty();
        alerts.push(Alert::Waiting { ranks: waiting, is_in_collective, has_suspect });
    }
    let undecided =
        ranks_where(&|rank| rank.state == RankState::Stalled && !is_waiting(rank) && !is_suspect(rank));
    if !undecided.is_empty() {
        alerts.push(Alert::Undecided(undecided));
    }
    if !status.missing_ranks.is_empty() {
        alerts.push(Alert::Missing(&status.missing_ranks));
    }
    let blocked = ranks_where(&|rank| rank.writer_blocked && !rank.frozen);
    if !blocked.is_empty() {
        alerts.push(Alert::WriterBlocked(blocked));
    }
    let unknown = ranks_where(&|rank| rank.state == RankState::Unknown);
    if !unknown.is_empty() {
        alerts.push(Alert::NoRing(unknown));
    }
    alerts
}
