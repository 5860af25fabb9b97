//! A status in Prometheus's text format. The labels are the rank, the state, and a few phases.

use std::time::UNIX_EPOCH;

use overlay_builder::__private::plain;
use trace_report::{Clock, RankStatus, Status};

use super::status::STATES;

const PHASES_PER_RANK: usize = 16;
const MOST_LABEL_CHARS: usize = 100;

/// With no status, only the time is written, so that old figures do not linger.
pub(crate) fn prometheus(status: Option<&Status>) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mut text =
        family("updated_timestamp_seconds", "When watch last looked.", [(String::new(), now as f64)]);
    let Some(status) = status else { return text };
    let of_rank = |rank: u32, more: &str| format!("{{rank=\"{rank}\"{more}}}");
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
            status.ranks.iter().filter_map(|rank| Some((of_rank(rank.rank, ""), figure(rank)? as f64))),
        );
    }
    let states = status.ranks.iter().flat_map(|rank| {
        STATES.map(|(state, word)| {
            (of_rank(rank.rank, &format!(",state=\"{word}\"")), u8::from(rank.state == state).into())
        })
    });
    text += &family("rank_state", "1 for the state that the rank is in.", states);
    let ranks = status.ranks.iter().map(|rank| rank.rank).chain(status.missing_ranks.iter().copied());
    let suspects =
        ranks.map(|rank| (of_rank(rank, ""), u8::from(status.suspect_ranks.contains(&rank)).into()));
    text += &family(
        "rank_suspect",
        "Whether the rank died, stalled on its own, or keeps others waiting.",
        suspects,
    );
    let phases = status.ranks.iter().flat_map(|rank| {
        // Cutting a long name could make two series one.
        let phases = rank
            .recent_phases
            .iter()
            .filter(|phase| phase.phase.len() <= MOST_LABEL_CHARS && plain(&phase.phase) == phase.phase);
        phases.take(PHASES_PER_RANK).map(|phase| {
            let (name, clock) = (
                phase.phase.replace('\\', "\\\\").replace('"', "\\\""),
                if phase.clock == Clock::Cuda { "cuda" } else { "host" },
            );
            (of_rank(rank.rank, &format!(",phase=\"{name}\",clock=\"{clock}\"")), phase.median_ms / 1e3)
        })
    });
    text + &family("phase_median_seconds", "The median of recent spans, for the costliest phases.", phases)
}

fn family(name: &str, help: &str, series: impl IntoIterator<Item = (String, f64)>) -> String {
    let (kind, name) =
        (if name.ends_with("_total") { "counter" } else { "gauge" }, format!("prefill_trace_{name}"));
    let lines: String =
        series.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n")).collect();
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
}
