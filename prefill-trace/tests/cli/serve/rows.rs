//! `/v1/rows`.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Planted, Process, Running, Trace, eventually, trace_dir};
use trace_runtime::{Member, chunk, flush, span};

use super::finished_job;
use crate::run;
use crate::service::{Service, agent};
use crate::traces::{folder, planted, rank, text};

fn follow(service: &Service, query: &str) -> impl Iterator<Item = Value> + use<> {
    let response = agent().get(format!("{}/v1/rows?follow=1&{query}", service.url)).call().unwrap();
    let lines = BufReader::new(response.into_body().into_reader()).lines();
    lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

#[test]
fn rows_are_the_files_own_and_filters_keep_the_spans_that_an_export_keeps() {
    let job = finished_job();
    let folder = job.folder.path();
    let service = Service::start(folder, ".");
    let mut rows = service.get("/v1/rows").rows();
    for row in &mut rows {
        let row = row.as_object_mut().unwrap();
        assert!(row["run"] == "run" && row.remove("pt_recording").is_some());
        row.retain(|key, _| key != "pt_time" && key != "run");
    }
    let mut written = Trace::read(folder).rows;
    written.iter_mut().for_each(|row| drop(row.as_object_mut().unwrap().remove("run")));
    assert_eq!(rows, written);

    let middle = service.get("/v1/rows?step=5&rank=0&phase=chunk.begin").rows().remove(0);
    let since = format!("since={}", middle["pt_time"].as_str().unwrap());
    let spans = |rows: Vec<Value>| -> Vec<_> {
        let spans = rows.iter().filter(|row| row.get("wall_ms").is_some());
        spans.map(|row| json!([row["phase"], row["rank"], row["event"], row["pt_time"]])).collect()
    };
    for filter in ["step=3-4", "rank=1", "phase=m*", "request=r2", "skip-warmup=3", "run=1", &since] {
        let exported = run(folder, &format!("export . --format jsonl -o - --{filter}")).stdout;
        let expected = spans(exported.lines().map(|line| serde_json::from_str(line).unwrap()).collect());
        assert!(!expected.is_empty());
        assert_eq!(spans(service.get(&format!("/v1/rows?{filter}")).rows()), expected, "{filter}");
    }
    assert_eq!(
        service.get("/v1/rows?request=r1&phase=trace.request&fields=state,absent").rows(),
        ["arrived", "queued", "first_token", "finished"].map(|state| json!({"state": state}))
    );
}

#[test]
fn no_filter_hides_a_gap_or_a_line_that_cannot_be_read() {
    let gap = json!({"phase": "trace.gap", "rank": 0, "reason": "queue_full", "spans": 3});
    let mut rows = rank(0);
    rows.insert(1, gap);
    let folder = folder(&[text(&rows) + "not a row\n"]);
    let rows = Service::start(folder.path(), ".").get("/v1/rows?step=1&phase=indexer&fields=wall_ms").rows();
    assert_eq!(
        json!([rows[0]["spans"], rows[1], rows[2]["phase"], rows[2]["file"], rows.len()]),
        json!([3, {"wall_ms": 20}, "trace.unread", "0.jsonl", 3])
    );
}

#[test]
fn rows_are_compressed_as_the_client_allows() {
    let folder = planted(&[("a", Planted::default())]);
    let service = Service::start(folder.path(), "a");
    let plain = service.get("/v1/rows").body;
    for (offer, expected) in [("gzip, deflate", "gzip"), ("gzip, lz4", "lz4"), ("lz4;q=0, gzip", "gzip")] {
        let reply = service.ask("GET", "/v1/rows", &[("accept-encoding", offer)], b"");
        assert_eq!(reply.headers["content-encoding"], expected);
        let mut rows = Vec::new();
        match expected {
            "gzip" => flate2::read::GzDecoder::new(&reply.body[..]).read_to_end(&mut rows),
            _ => lz4_flex::frame::FrameDecoder::new(&reply.body[..]).read_to_end(&mut rows),
        }
        .unwrap();
        assert!(
            rows == plain && reply.body.len() < plain.len() / 4,
            "{} of {}",
            reply.body.len(),
            plain.len()
        );
    }
}

#[test]
fn follow_gives_every_span_once_while_segments_come_and_go() {
    const ROUNDS: u64 = 8;
    const CHUNKS: u64 = 8;
    let process =
        || Process::traced().env("PREFILL_TRACE_MODE", "serve").env("PREFILL_TRACE_MAX_BYTES", "128K");
    let job = Running::start(1, process, |_| {
        for round in 0..ROUNDS {
            eventually(|| trace_dir().join(format!("go{round}")).exists());
            for number in 0..CHUNKS {
                let _chunk = chunk([Member::prefill("A", number as usize * 8, 8)]);
                (0..30).for_each(|_| drop(span!("s")));
                assert!(flush(Duration::from_secs(60)));
            }
        }
    });
    let service = Service::start(job.folder.path(), ".");
    let mut rows = follow(&service, "fields=event");
    for round in 0..ROUNDS {
        std::fs::write(job.folder.path().join(format!("go{round}")), "").unwrap();
        let wanted = round * CHUNKS * 31..(round + 1) * CHUNKS * 31;
        let mut events: Vec<_> =
            wanted.clone().map(|_| rows.next().unwrap()["event"].as_u64().unwrap()).collect();
        events.sort_unstable();
        assert_eq!(events, Vec::from_iter(wanted));
    }
    assert!(!job.folder.path().join(format!("prefill-r0-p{}.jsonl", job.ranks[0].id())).exists());
}

#[test]
fn follow_goes_on_in_a_file_that_its_rank_has_made_again() {
    let job = Running::start(
        1,
        || Process::traced().env("PREFILL_TRACE_MODE", "serve"),
        |_| {
            trace_runtime::set_rank(0);
            assert!(flush(Duration::from_secs(60)));
            eventually(|| trace_dir().join("go").exists());
            trace_runtime::describe_engine("late");
            eventually(|| Trace::read(&trace_dir()).count("trace.engine") == 1);
            drop(chunk([Member::prefill("A", 0, 8)]));
        },
    );
    let service = Service::start(job.folder.path(), ".");
    let mut phases = follow(&service, "fields=phase").map(|row| row["phase"].clone());
    assert_eq!(phases.next().unwrap(), "trace.open");
    std::fs::write(job.folder.path().join("go"), "").unwrap();
    let later: Vec<_> = phases.take_while(|phase| phase != "trace.close").collect();
    assert!(
        ["trace.open", "trace.engine", "chunk.total"].iter().all(|phase| later.contains(&json!(phase))),
        "{later:?}"
    );
}

#[test]
fn follow_waits_for_the_end_of_a_line_and_says_when_it_has_missed_a_segment() {
    let folder = folder(&[]);
    let open = |segment: u64| json!({"phase": "trace.open", "rank": 0, "unix_ns": 5, "segment": segment});
    let first = folder.path().join("prefill-r0-p1.jsonl");
    std::fs::write(&first, text(&[open(0)]) + r#"{"phase":"half","ra"#).unwrap();
    let service = Service::start(folder.path(), ".");
    let mut rows = follow(&service, "fields=phase");
    assert_eq!(rows.next().unwrap()["phase"], "trace.open");
    std::fs::File::options().append(true).open(first).unwrap().write_all(b"nk\":0}\n").unwrap();
    assert_eq!(rows.next().unwrap()["phase"], "half");
    std::fs::write(folder.path().join("prefill-r0-p1.3.jsonl"), text(&[open(3)])).unwrap();
    assert_eq!(
        rows.next().unwrap()["reason"],
        "the 2 segment(s) before it were deleted before they were read"
    );
}

#[test]
fn a_stream_is_not_held_in_memory_and_a_client_that_leaves_frees_its_thread() {
    let folder = folder(&[]);
    let line = format!("{}\n", json!({"phase": "s", "rank": 0, "wall_ms": 1, "padding": "x".repeat(4000)}));
    std::fs::write(folder.path().join("big.jsonl"), line.repeat(25_000)).unwrap();
    let service = Service::start(folder.path(), ".");
    let process = std::path::PathBuf::from(format!("/proc/{}", service.process.id()));
    let descriptors = || process.join("fd").read_dir().unwrap().count();
    let peak_kib = || -> u64 {
        let status = std::fs::read_to_string(process.join("status")).unwrap();
        status.split_once("VmHWM").unwrap().1.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    service.get("/v1/info").json();
    let descriptors_before = descriptors();
    let peak_before = peak_kib();

    let mut idler = service.send("GET /v1/rows HTTP/1.1\r\nhost: localhost\r\n\r\n");
    idler.read_exact(&mut [0; 100]).unwrap();
    let mut body = agent().get(format!("{}/v1/rows", service.url)).call().unwrap().into_body().into_reader();
    assert_eq!(std::io::copy(&mut body, &mut std::io::sink()).unwrap(), 25_000 * line.len() as u64);
    assert!(peak_kib() - peak_before < 20_000, "{} KiB more", peak_kib() - peak_before);
    drop((idler, body));
    eventually(|| descriptors() <= descriptors_before);
}
