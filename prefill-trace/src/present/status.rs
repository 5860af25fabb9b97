//! The layout of `watch`.

use trace_report::__private::local_time;
use trace_report::{RankState, RankStatus, Status, StuckOn};

use super::document::{Document, Table};
use super::figures::*;

pub(super) const STATES: [(RankState, &str); 6] = [
    (RankState::Running, "running"),
    (RankState::Stalled, "stalled"),
    (RankState::Dead, "dead"),
    (RankState::Closed, "closed"),
    (RankState::Unknown, "unknown"),
    (RankState::Stopped, "stopped"),
];

pub(super) fn state_word(state: RankState) -> &'static str {
    STATES.iter().find(|(known, _)| *known == state).map_or("", |(_, word)| word)
}

pub(crate) fn status(status: &Status) -> Document {
    let mut document = Document::default();
    let servers = status.servers();
    let is_shared = servers.len() > 1;
    let mut attention = Vec::new();
    for server in &servers {
        let whose = if is_shared { format!("Server {}: ", server.server) } else { String::new() };
        attention.extend(alerts(server).into_iter().map(|alert| format!("{whose}{alert}")));
    }
    if !status.unreadable_files.is_empty() {
        attention.push(format!(
            "This user may not read {}, so any process that writes there is not shown.",
            some_of(&status.unreadable_files)
        ));
    }
    document.list("Needs attention:", attention);
    let unseen: Vec<_> =
        status.other_runs.iter().filter(|&name| servers.iter().all(|server| server.run != *name)).collect();
    for server in servers {
        let mut title = format!("Run {}", server.run);
        if is_shared {
            title += &format!(", server {}, started {}", server.server, or_dash(server.started, local_time));
        }
        if server.retired {
            title += ", retired by a later launch";
        }
        if !unseen.is_empty() && server.server == status.server {
            title += &format!(" (--run picks another: {})", some_of(&unseen));
        }
        rank_tables(&mut document, title, server);
    }
    document
}

fn rank_tables(document: &mut Document, heading: String, status: &Status) {
    let count = |count: Option<u64>| or_dash(count, |count| count.to_string());
    let rows = status.ranks.iter().map(|rank| {
        let queue =
            or_dash(rank.queue_depth.zip(rank.queue_limit), |(depth, limit)| format!("{depth}/{limit}"));
        vec![
            rank.rank.to_string(),
            state_word(rank.state).into(),
            count(rank.tokens_per_second),
            queue,
            count(rank.lost),
            now_in(rank),
        ]
    });
    let header = ["rank", "state", "tokens/s", "queue", "lost", "now in"];
    document.table(heading, Table::new(header, rows));
    for clock in CLOCKS {
        let recent =
            status.ranks.iter().map(|rank| rank.recent_phases.iter().filter(|phase| phase.clock == clock));
        let mut columns: Vec<_> = recent.clone().flatten().map(|phase| &phase.phase).collect();
        let mut named = std::collections::HashSet::new();
        columns.retain(|phase| named.insert(*phase) && named.len() <= 5);
        let rows = status.ranks.iter().zip(recent).filter(|_| !columns.is_empty()).map(|(rank, recent)| {
            let median = |column: &&String| {
                or_dash(recent.clone().find(|phase| phase.phase == **column), |phase| ms(phase.median_ms))
            };
            [rank.rank.to_string()].into_iter().chain(columns.iter().map(median)).collect()
        });
        let header = ["rank"].into_iter().chain(columns.iter().map(|phase| phase.as_str()));
        document.table(title(clock, "of recent spans, as median ms"), Table::new(header, rows));
    }
}

fn now_in(rank: &RankStatus) -> String {
    let host = match (rank.threads.first(), rank.state) {
        _ if rank.starting => "start-up".into(),
        (Some(thread), _) => {
            let layer = thread.layer.as_ref().map(|layer| format!(", layer {layer}"));
            thread.open.last().cloned().unwrap_or_default() + &layer.unwrap_or_default()
        }
        (None, RankState::Closed | RankState::Unknown | RankState::Stopped) => "-".into(),
        (None, _) => if rank.paused { "paused" } else { "idle" }.into(),
    };
    rank.streams.first().map_or(host.clone(), |stream| format!("{host}; GPU {stream}"))
}

fn whereabouts(rank: &RankStatus) -> String {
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

fn alerts(status: &Status) -> Vec<String> {
    let ranks_where = |is_it: &dyn Fn(&RankStatus) -> bool| {
        status.ranks.iter().filter(|rank| is_it(rank)).collect::<Vec<_>>()
    };
    let list = |ranks: &[&RankStatus]| {
        format!(
            "Rank{} {}",
            if ranks.len() > 1 { "s" } else { "" },
            some_of(ranks.iter().map(|rank| rank.rank))
        )
    };
    let waiting = ranks_where(&|rank| status.waiting_ranks.contains(&rank.rank));
    let charge = if waiting.is_empty() { "" } else { " never arrived" };
    let suspects = ranks_where(&|rank| status.suspect_ranks.contains(&rank.rank));
    let mut alerts: Vec<_> = suspects
        .iter()
        .take(8)
        .map(|rank| format!("Rank {}{charge}: {}.", rank.rank, whereabouts(rank)))
        .collect();
    if let Some(first) = waiting.first() {
        let verb = if waiting.len() > 1 { "wait" } else { "waits" };
        let mut phases = first.open.iter().chain(first.streams.iter().map(|stream| &stream.phase));
        let place = if phases.any(|phase| is_collective(phase)) { "in a collective" } else { "too" };
        let verdict = if status.suspect_ranks.is_empty() {
            " No rank is known to be absent, so look at the interconnect."
        } else {
            ""
        };
        alerts.push(format!(
            "{} {verb} {place}. On rank {}, {}.{verdict}",
            list(&waiting),
            first.rank,
            whereabouts(first)
        ));
    }
    let undecided = ranks_where(&|rank| {
        rank.state == RankState::Stalled
            && !status.waiting_ranks.iter().chain(&status.suspect_ranks).any(|known| *known == rank.rank)
    });
    if let Some(first) = undecided.first() {
        alerts.push(format!(
            "{} are all stalled in a step that has no spans, so nothing shows which holds up the others. On rank \
             {}, {}. PREFILL_TRACE_SCOPE=all would show more.",
            list(&undecided),
            first.rank,
            whereabouts(first)
        ));
    }
    if !status.missing_ranks.is_empty() {
        alerts.push(format!("Nothing has been recorded here by rank {}.", some_of(&status.missing_ranks)));
    }
    let others = [
        (
            ranks_where(&|rank| rank.writer_blocked && !rank.frozen),
            "the trace is not being written. The disk is full or hung, or the process is stopped",
        ),
        (
            ranks_where(&|rank| rank.state == RankState::Unknown),
            "no flight ring was found. Add the folder that PREFILL_TRACE_FLIGHT_DIR names, as it is seen from here",
        ),
    ];
    alerts.extend(
        others
            .iter()
            .filter(|(ranks, _)| !ranks.is_empty())
            .map(|(ranks, what)| format!("{}: {what}.", list(ranks))),
    );
    alerts
}
