//! What the service's `/metrics` has besides a status: requests, and the state of the follower, the exporter and
//! the store.

use std::time::UNIX_EPOCH;

use cli_support::plain;
use trace_report::__private::otlp::part_name;
use trace_report::Part;
use trace_service::{Counts, Histogram, Metrics, OtlpCounts, RunCounts};

use super::prometheus::{escaped, family, head};

pub(crate) fn service_metrics(metrics: &Metrics) -> String {
    let mut text = requests(&metrics.counts.runs) + &follower(&metrics.counts);
    if let Some(counts) = &metrics.otlp {
        text += &otlp(counts);
    }
    if let Some(usage) = &metrics.kept {
        let counts = &metrics.counts;
        text += &single("kept_bytes", "What the kept traces take.", usage.bytes);
        text += &single("kept_capacity_bytes", "The most that they may take.", usage.capacity_bytes);
        text += &single("incidents_kept_total", "Incidents that were stored.", counts.incidents_kept);
        text += &single("incidents_lost_total", "Incidents that could not be stored.", counts.incidents_lost);
    }
    text
}

fn single(name: &str, help: &str, value: u64) -> String {
    family(name, help, [(String::new(), value as f64)])
}

fn run_label(counts: &RunCounts) -> String {
    format!("run=\"{}\"", escaped(&plain(&counts.run)))
}

fn requests(runs: &[RunCounts]) -> String {
    let outcomes = runs.iter().flat_map(|counts| {
        [("first_token", counts.total.count), ("aborted", counts.aborted), ("unknown", counts.unknown)].map(
            |(outcome, count)| (format!("{{{},outcome=\"{outcome}\"}}", run_label(counts)), count as f64),
        )
    });
    let totals = runs.iter().map(|counts| (run_label(counts), &counts.total));
    let parts = runs.iter().flat_map(|counts| {
        let labels = Part::ALL.map(|part| format!("{},part=\"{}\"", run_label(counts), part_name(part)));
        labels.into_iter().zip(&counts.parts)
    });
    family("requests_total", "Requests, by how their wait for a first token ended.", outcomes)
        + &histograms("time_to_first_token_seconds", "From a request's arrival to its first token.", totals)
        + &histograms("time_to_first_token_part_seconds", "Each part of that time that was recorded.", parts)
}

fn histograms<'a>(name: &str, help: &str, series: impl Iterator<Item = (String, &'a Histogram)>) -> String {
    let mut text = head(name, help, "histogram");
    for (labels, Histogram { at_most, count, sum }) in series {
        let bounds = Histogram::BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
        for (bound, count) in bounds.zip(at_most.iter().chain([count])) {
            text += &format!("prefill_trace_{name}_bucket{{{labels},le=\"{bound}\"}} {count}\n");
        }
        text += &format!("prefill_trace_{name}_sum{{{labels}}} {sum}\n");
        text += &format!("prefill_trace_{name}_count{{{labels}}} {count}\n");
    }
    text
}

fn follower(counts: &Counts) -> String {
    let caught_up = counts.caught_up.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let caught_up = caught_up.map(|time| (String::new(), time.as_secs_f64()));
    [
        family(
            "follower_timestamp_seconds",
            "When the follower had last read all that there was.",
            caught_up,
        ),
        single("follower_missed_segments_total", "Segments that expired unread.", counts.missed_segments),
        single(
            "follower_dropped_rows_total",
            "Rows of waiting requests that found no room.",
            counts.dropped_request_rows,
        ),
        single("follower_errors_total", "Times that it could not read or write something.", counts.errors),
    ]
    .concat()
}

fn otlp(counts: &OtlpCounts) -> String {
    let reasons =
        [("queue_full", counts.overflowed), ("rejected", counts.rejected), ("expired", counts.expired)];
    let dropped = reasons.map(|(reason, count)| (format!("{{reason=\"{reason}\"}}"), count as f64));
    [
        single("otlp_spans_sent_total", "Spans that the OTLP receiver took.", counts.sent),
        single("otlp_spans_queued", "Spans that wait for it.", counts.queued),
        family("otlp_spans_dropped_total", "Spans that it will never get.", dropped),
        single("otlp_retries_total", "Exports that failed and may be tried again.", counts.retries),
    ]
    .concat()
}
