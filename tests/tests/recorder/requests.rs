//! Request rows, and the engine's description.

use std::time::Duration;

use serde_json::json;
use testkit::{Process, Trace, eventually, trace_dir};
use trace_runtime::__private::request_hash;
use trace_runtime::RequestEvent::{Arrived, FirstToken, Queued};
use trace_runtime::{Member, chunk, describe_engine, flush, request, set_rank};

fn file_names(trace: &Trace) -> Vec<String> {
    trace.files.iter().map(|file| file.file_name().unwrap().to_string_lossy().into_owned()).collect()
}

#[test]
fn a_process_that_records_only_requests_is_no_rank_and_writes_no_id() {
    let traceparent = format!("00-{}-{}-01", "a".repeat(32), "b".repeat(16));
    let finished = Process::traced().env("PREFILL_TRACE_KEY", "key").env("RANK", "3").run(|| {
        request("secret-0", Arrived)
            .alias("secret")
            .alias("secret")
            .alias("secret-0")
            .ago(Duration::from_secs(1));
        request("secret-0", Queued).prompt_tokens(4102).traceparent(&traceparent);
        request("secret-0", FirstToken).cached_tokens(-1).traceparent("a client's secret");
    });
    let trace = finished.trace();
    let hash = |id| request_hash("run", Some(b"key"), id);
    assert!(matches!(&file_names(&trace)[..], [only] if only.starts_with("requests-p")));
    assert!(trace.rows.iter().all(|row| row.get("rank").is_none()) && !trace.text.contains("secret"));
    let column = |key| trace.column("trace.request", key);
    assert_eq!(column("state"), json!(["arrived", "queued", "first_token"]));
    assert_eq!(column("request"), json!([hash("secret-0"), hash("secret-0"), hash("secret-0")]));
    assert_eq!(column("aliases"), json!([[hash("secret")], null, null]));
    assert_eq!(column("prompt_tokens"), json!([null, 4102, null]));
    assert_eq!(column("cached_tokens"), json!([null, null, null]));
    assert_eq!(column("traceparent"), json!([null, traceparent, null]));
    let times = column("host_start_ns");
    assert!(times[1].as_u64().unwrap() - times[0].as_u64().unwrap() >= 1_000_000_000);
    assert_eq!(trace.one("trace.close")["pt_request_rows"], 3);
}

#[test]
fn a_ranks_requests_are_in_its_own_file_whatever_is_sampled_or_paused() {
    let finished = Process::traced().env("PREFILL_TRACE_SAMPLE", "0").run(|| {
        set_rank(2);
        request("A", Queued);
        drop(chunk([Member::prefill("A", 0, 8)]));
        std::fs::write(trace_dir().join("PAUSE"), "").unwrap();
        eventually(|| flush(Duration::from_secs(60)) && Trace::read(&trace_dir()).count("trace.pause") == 1);
        request("A", FirstToken);
    });
    let trace = finished.trace();
    assert_eq!((trace.files.len(), trace.count("chunk.begin")), (1, 0));
    assert_eq!(trace.column("trace.request", "rank"), json!([2, 2]));
}

#[test]
fn every_request_row_is_written_or_counted_as_lost() {
    const FLOOD: u64 = 2000;
    let finished = Process::traced().env("PREFILL_TRACE_MODE", "serve").run(|| {
        request("x".repeat(2 << 20), Arrived);
        // Far more than the queue holds, and quicker to send than to hash.
        let id = "x".repeat(100_000);
        for _ in 0..FLOOD {
            request(&id, Arrived);
        }
    });
    let trace = finished.trace();
    let lost = |reason| {
        let gaps = trace.all("trace.gap").into_iter().filter(|gap| gap["reason"] == reason);
        gaps.map(|gap| gap["pt_request_rows"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!((lost("too_large"), lost("queue_full") + trace.count("trace.request") as u64), (1, FLOOD));
}

#[test]
fn with_tracing_off_an_id_is_not_even_formatted() {
    let finished = Process::traced().env("PREFILL_TRACE", "0").run(|| {
        let id = std::fmt::from_fn(|_| panic!("it was formatted"));
        request(&id, Arrived).alias(&id);
    });
    assert!(finished.trace().files.is_empty());
}

#[test]
fn the_engine_follows_the_open_row_if_it_is_described_before_any_work_and_a_change_is_added() {
    let finished = Process::traced().run(|| {
        set_rank(0);
        describe_engine("mine").version(2).model("https://user:password@host/model?key").parallel("tp", 8);
        assert!(flush(Duration::from_secs(60)));
        drop(chunk([Member::prefill("A", 0, 8)]));
        assert!(flush(Duration::from_secs(60)));
        describe_engine("mine").token_budget(512);
    });
    let trace = finished.trace();
    let first = json!({"phase": "trace.engine", "rank": 0, "engine": "mine", "version": "2",
        "model": "https://host/model", "parallel": {"tp": 8}});
    assert_eq!(trace.rows[1], first);
    assert_eq!(trace.column("trace.engine", "token_budget"), json!([null, 512]));
}
