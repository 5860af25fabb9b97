//! What `watch` says needs attention, in plain words.

use trace_report::__private::Alert;
use trace_report::{RankState, RankStatus, Status, StuckOn};

use super::figures::some_of;

/// Whether a rank's host is worth naming.
pub(super) fn spans_hosts(status: &Status) -> bool {
    status.ranks.windows(2).any(|pair| pair[0].host != pair[1].host)
}

pub(super) fn sentence(alert: &Alert<'_>, status: &Status) -> String {
    let sees_all_hosts = status.unreachable_hosts.is_empty();
    match alert {
        Alert::Suspect { rank, is_awaited } => {
            let charge = if *is_awaited { " never arrived" } else { "" };
            let host = rank.host.as_ref().filter(|_| spans_hosts(status));
            let host = host.map(|host| format!(" on {host}")).unwrap_or_default();
            format!("Rank {}{host}{charge}: {}.", rank.rank, last_seen(rank))
        }
        Alert::Waiting { ranks, is_in_collective, has_suspect } => {
            let verb = if ranks.len() > 1 { "wait" } else { "waits" };
            let manner = if *is_in_collective { "in a collective" } else { "too" };
            let advice = if *has_suspect {
                ""
            } else if sees_all_hosts {
                " No rank is known to be absent, so look at the interconnect."
            } else {
                " The cause may be on a host that cannot be read, or on the way to it."
            };
            format!("{} {verb} {manner}. {}{advice}", subject(ranks), example(ranks))
        }
        Alert::Undecided(ranks) => format!(
            "{} are all stalled in a step that has no spans, so nothing shows which holds up the others. {} \
             PREFILL_TRACE_SCOPE=all would show more.",
            subject(ranks),
            example(ranks)
        ),
        Alert::Missing(ranks) if !sees_all_hosts => {
            format!(
                "Nothing is known of rank {}, which may be on a host that cannot be read.",
                some_of(*ranks)
            )
        }
        Alert::Missing(ranks) => format!("Nothing has been recorded here by rank {}.", some_of(*ranks)),
        Alert::WriterBlocked(ranks) => format!(
            "{}: the trace is not being written. The disk is full or hung, or the process is stopped.",
            subject(ranks)
        ),
        Alert::NoRing(ranks) => format!(
            "{}: no flight ring was found. Add the folder that PREFILL_TRACE_FLIGHT_DIR names, as it is seen \
             from here.",
            subject(ranks)
        ),
    }
}

fn subject(ranks: &[&RankStatus]) -> String {
    let noun = if ranks.len() > 1 { "Ranks" } else { "Rank" };
    format!("{noun} {}", some_of(ranks.iter().map(|rank| rank.rank)))
}

fn example(ranks: &[&RankStatus]) -> String {
    format!("On rank {}, {}.", ranks[0].rank, last_seen(ranks[0]))
}

fn last_seen(rank: &RankStatus) -> String {
    let host = rank.threads.first().map_or("outside any step".into(), |thread| format!("in {thread}"));
    match (rank.state, rank.stuck_on, rank.streams.first(), rank.threads.first()) {
        (RankState::Dead, _, Some(stream), _) => format!("it died {host}, with its GPU {stream}"),
        (RankState::Dead, ..) => format!("it died {host}"),
        (RankState::Closed | RankState::Stopped, ..) => "it has exited, or stopped recording".into(),
        _ if rank.frozen => format!("its whole process is frozen {host}, as by SIGSTOP or a debugger"),
        (_, Some(StuckOn::Gpu), Some(stream), _) => {
            format!("its GPU has been stuck for {:.0} s {stream}. Its host is {host}", stream.quiet_seconds)
        }
        (_, Some(StuckOn::Host), _, Some(thread)) => {
            format!("its host has been stuck for {:.0} s {host}", thread.quiet_seconds)
        }
        _ => format!("it is {host}"),
    }
}
