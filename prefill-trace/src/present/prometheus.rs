//! A status in Prometheus's text format. The labels are the file, the run, the rank, the state, and a few
//! phases. Where servers share a folder, the second and later ones also have `server`.

use std::time::UNIX_EPOCH;

use cli_support::plain;
use trace_report::{Clock, RankStatus, Status, UnreachableHost};

use super::status::STATES;

const PHASES_PER_RANK: usize = 16;
const MAX_LABEL_CHARS: usize = 100;

/// With no status, only the time is written, so that old figures do not linger.
///
/// node_exporter refuses a series that two files have. Two engines may have one run name, but not one `file`.
/// A service has none, since Prometheus labels what it scrapes.
pub(crate) fn prometheus(status: Option<&Status>, file: Option<&str>) -> String {
    let file = file.map(|file| format!("file=\"{}\"", escaped(&plain(file))));
    let labels = |server: &Status, rank, more: &str| labels(file.as_deref(), server, rank, more);
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let only_file = file.as_ref().map_or(String::new(), |file| format!("{{{file}}}"));
    let mut text = family("updated_timestamp_seconds", "When watch last looked.", [(only_file, now as f64)]);
    let Some(status) = status else { return text };
    let servers = status.servers();
    let ranks = || servers.iter().flat_map(|&server| server.ranks.iter().map(move |rank| (server, rank)));
    type Figure = fn(&RankStatus) -> Option<u64>;
    let figures: [(&str, &str, Figure); 8] = [
        ("tokens_total", "New tokens in chunks that are in scope.", |rank| rank.tokens),
        ("tokens_per_second", "Their rate over the last ten seconds.", |rank| rank.tokens_per_second),
        ("spans_written_total", "Spans in the rank's files.", |rank| rank.written),
        ("spans_lost_total", "Spans that were lost.", |rank| rank.lost),
        ("queue_depth", "Spans that are open or waiting.", |rank| rank.queue_depth),
        ("queue_limit", "The most spans that may be open or waiting.", |rank| rank.queue_limit),
        ("paused", "Whether recording is paused.", |rank| Some(rank.paused.into())),
        ("writer_blocked", "Whether the trace cannot be written.", |rank| Some(rank.writer_blocked.into())),
    ];
    for (name, help, figure) in figures {
        text += &family(
            name,
            help,
            ranks().filter_map(|(server, rank)| Some((labels(server, rank.rank, ""), figure(rank)? as f64))),
        );
    }
    let states = ranks().flat_map(|(server, rank)| {
        STATES.map(|(state, word)| {
            (labels(server, rank.rank, &format!(",state=\"{word}\"")), u8::from(rank.state == state).into())
        })
    });
    text += &family("rank_state", "1 for the state that the rank is in.", states);
    let suspects = servers.iter().flat_map(|server| {
        let ranks = server.ranks.iter().map(|rank| rank.rank).chain(server.missing_ranks.iter().copied());
        ranks.map(|rank| (labels(server, rank, ""), u8::from(server.suspect_ranks.contains(&rank)).into()))
    });
    text += &family(
        "rank_suspect",
        "Whether the rank died, stalled on its own, or keeps others waiting.",
        suspects,
    );
    let phases = ranks().flat_map(|(server, rank)| {
        // Cutting a long name could make two series one.
        let phases = rank
            .recent_phases
            .iter()
            .filter(|phase| phase.phase.len() <= MAX_LABEL_CHARS && plain(&phase.phase) == phase.phase);
        phases.take(PHASES_PER_RANK).map(move |phase| {
            let name = escaped(&phase.phase);
            let clock = if phase.clock == Clock::Cuda { "cuda" } else { "host" };
            (
                labels(server, rank.rank, &format!(",phase=\"{name}\",clock=\"{clock}\"")),
                phase.median_ms / 1e3,
            )
        })
    });
    text + &family("phase_median_seconds", "The median of recent spans, for the costliest phases.", phases)
}

/// Without it, the ranks of a lost host would only vanish.
pub(crate) fn unreachable_host_metrics(hosts: &[UnreachableHost], file: &str) -> String {
    if hosts.is_empty() {
        return String::new();
    }
    let file = escaped(&plain(file));
    let series =
        hosts.iter().map(|host| (format!("{{file=\"{file}\",url=\"{}\"}}", escaped(&host.url)), 1.0));
    family("host_unreachable", "1 for each service that watch could not read.", series)
}

/// The first server's series stay the same when a second one appears.
fn labels(file: Option<&str>, server: &Status, rank: u32, more: &str) -> String {
    let file = file.map_or(String::new(), |file| format!("{file},"));
    let run = escaped(&plain(&server.run));
    let place = if server.server == 1 { String::new() } else { format!(",server=\"{}\"", server.server) };
    format!("{{{file}run=\"{run}\"{place},rank=\"{rank}\"{more}}}")
}

pub(super) fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"")
}

pub(super) fn family(name: &str, help: &str, series: impl IntoIterator<Item = (String, f64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines: String =
        series.into_iter().map(|(labels, value)| format!("prefill_trace_{name}{labels} {value}\n")).collect();
    head(name, help, kind) + &lines
}

pub(super) fn head(name: &str, help: &str, kind: &str) -> String {
    format!("# HELP prefill_trace_{name} {help}\n# TYPE prefill_trace_{name} {kind}\n")
}
