//! The layout of `watch`.

use trace_report::__private::{alerts, local_time};
use trace_report::{Clock, RankState, RankStatus, Status};

use super::alerts::{sentence, spans_hosts};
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
    layout(status, &CLOCKS)
}

/// Without the recent phases, for a page that has a report too.
pub(super) fn states(status: &Status) -> Document {
    layout(status, &[])
}

fn layout(status: &Status, clocks: &[Clock]) -> Document {
    let mut document = Document::default();
    let servers = status.servers();
    let is_shared = servers.len() > 1;
    let mut attention = unreachable_hosts(status);
    for server in &servers {
        let whose = if is_shared { format!("Server {}: ", server.server) } else { String::new() };
        attention.extend(alerts(server).iter().map(|alert| format!("{whose}{}", sentence(alert, server))));
    }
    if !status.unreadable_files.is_empty() {
        attention.push(format!(
            "This user may not read {}, so any process that writes there is not shown.",
            some_of(&status.unreadable_files)
        ));
    }
    document.warnings("Needs attention:", attention);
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
        rank_table(&mut document, title, server);
        for &clock in clocks {
            recent_phase_table(&mut document, server, clock);
        }
    }
    document
}

/// When a network fails there may be hundreds, and the ranks must stay in sight.
fn unreachable_hosts(status: &Status) -> Vec<String> {
    const SHOWN: usize = 4;
    let (shown, rest) = status.unreachable_hosts.split_at(status.unreachable_hosts.len().min(SHOWN));
    let mut sentences: Vec<_> =
        shown.iter().map(|host| format!("Cannot read {}: {}.", host.url, host.error)).collect();
    if !rest.is_empty() {
        sentences.push(format!("Nor {}; --json lists all.", some_of(rest.iter().map(|host| &host.url))));
    }
    sentences
}

fn rank_table(document: &mut Document, heading: String, status: &Status) {
    let count = |count: Option<u64>| or_dash(count, |count| count.to_string());
    let has_hosts = spans_hosts(status);
    let rows = status.ranks.iter().map(|rank| {
        let queue =
            or_dash(rank.queue_depth.zip(rank.queue_limit), |(depth, limit)| format!("{depth}/{limit}"));
        let mut row = vec![
            rank.rank.to_string(),
            state_word(rank.state).into(),
            count(rank.tokens_per_second),
            queue,
            count(rank.lost),
            now_in(rank),
        ];
        if has_hosts {
            row.insert(1, or_dash(rank.host.clone(), |host| host));
        }
        row
    });
    let mut header = vec!["rank", "state", "tokens/s", "queue", "lost", "now in"];
    if has_hosts {
        header.insert(1, "host");
    }
    document.table(heading, Table::new(header, rows));
}

fn recent_phase_table(document: &mut Document, status: &Status, clock: Clock) {
    const MAX_COLUMNS: usize = 5;
    let mut columns = Vec::new();
    for recent in status.ranks.iter().flat_map(|rank| &rank.recent_phases) {
        if recent.clock == clock && columns.len() < MAX_COLUMNS && !columns.contains(&recent.phase.as_str()) {
            columns.push(recent.phase.as_str());
        }
    }
    if columns.is_empty() {
        return;
    }
    let row = |rank: &RankStatus| {
        let mut cells = vec![rank.rank.to_string()];
        for column in &columns {
            let recent =
                rank.recent_phases.iter().find(|recent| recent.clock == clock && recent.phase == *column);
            cells.push(or_dash(recent, |recent| ms(recent.median_ms)));
        }
        cells
    };
    let header = ["rank"].into_iter().chain(columns.iter().copied());
    document.table(
        title(clock, "of recent spans, as median ms"),
        Table::new(header, status.ranks.iter().map(row)),
    );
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
