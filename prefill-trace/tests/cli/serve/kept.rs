//! The store of kept traces.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Planted, eventually};

use super::finished_job;
use crate::run;
use crate::served::Served;
use crate::service::{Reply, Service};
use crate::traces::{rank, text, with};

fn keeping(folder: &Path, capacity: &str) -> Service {
    Service::start(folder, &format!("traces --keep-dir kept --keep-bytes {capacity}"))
}

fn put(service: &Service, route: &str, body: impl AsRef<[u8]>) -> Reply {
    service.ask("PUT", &format!("/v1/kept/{route}"), &[], body.as_ref())
}

fn delete(service: &Service, name: &str) -> Reply {
    service.ask("DELETE", &format!("/v1/kept/{name}"), &[], b"")
}

fn names(service: &Service) -> Value {
    service.get("/v1/kept").json()["kept"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["name"].clone())
        .collect()
}

/// Rows of a thousand bytes each, which all name `mark`.
fn rows_of(mark: usize, count: usize) -> String {
    let row = json!({"phase": format!("mark{mark}"), "rank": 0, "wall_ms": 1}).to_string();
    format!("{row:999}\n").repeat(count)
}

/// A put of which only half the body has been sent, and has reached the disk.
fn half_put(service: &Service, folder: &Path, name: &str) -> TcpStream {
    let head = format!("PUT /v1/kept/{name} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 400000\r\n\r\n");
    let stream = service.send(&(head + &rows_of(2, 200)));
    eventually(|| draft_bytes(folder) > 0);
    stream
}

fn draft_bytes(folder: &Path) -> u64 {
    let drafts = folder.join("kept/.drafts").read_dir().unwrap();
    drafts.filter_map(|draft| draft.ok()?.metadata().ok()).map(|metadata| metadata.len()).sum()
}

#[test]
fn a_trace_is_put_listed_read_by_step_and_field_replaced_and_deleted() {
    let folder = TempDir::new().unwrap();
    let service = keeping(folder.path(), "1M");
    let trace = text(&rank(0)) + &text(&rank(1));
    let stored = put(&service, "night.1", &trace);
    assert_eq!((stored.status, &stored.json()["bytes"]), (201, &json!(trace.len())));
    assert_eq!(service.get("/v1/kept/night.1").text(), trace);
    assert_eq!(service.get("/v1/kept").json()["kept"], json!([stored.json()]));
    assert_eq!(
        service.get("/v1/info").json()["kept"],
        json!({"bytes": trace.len(), "capacity_bytes": 1 << 20})
    );
    let chosen = service.get("/v1/kept/night.1?step=2&phase=indexer&fields=rank,wall_ms").rows();
    assert_eq!(chosen, [json!({"wall_ms": 30, "rank": 0}), json!({"wall_ms": 30, "rank": 1})]);
    assert_eq!(run(folder.path(), "check kept/traces/night.1.jsonl").code, 0);

    let mut compressed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    compressed.write_all(rows_of(1, 3).as_bytes()).unwrap();
    assert_eq!(put(&service, "night.1", compressed.finish().unwrap()).status, 200);
    assert_eq!(service.get("/v1/kept/night.1").text(), rows_of(1, 3));

    assert_eq!(delete(&service, "night.1").json()["bytes"], 3000);
    service.get("/v1/kept/night.1").assert_error(404, "no trace is kept as night.1");
    delete(&service, "night.1").assert_error(404, "no trace is kept");
    assert_eq!(service.get("/v1/kept").json(), json!({"kept": [], "bytes": 0, "capacity_bytes": 1 << 20}));
}

#[test]
fn a_bad_put_is_refused_with_its_cause_and_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let service = keeping(folder.path(), "1M");
    let good = rows_of(1, 2);
    put(&service, "a", &good).json();
    for (route, body, words) in [
        ("a", String::new(), "it is empty"),
        ("a", " \n\n".into(), "it is empty"),
        ("a", format!("{good}no JSON\n{good}"), "line 3"),
        ("a", format!("{good}{{\"phase\":\"cut"), "line 3 is torn"),
        ("a", "{\"rank\":0}\n".into(), "line 1"),
        ("a?transform=rm", good.clone(), "the only transform is redact"),
        ("a?from=elsewhere", String::new(), "use from=live"),
        ("a?from=live", good.clone(), "takes no body"),
        ("a?step=3", good.clone(), "no parameter \"step\""),
        ("..%2Fa", good.clone(), "a name has"),
        ("a/b", good.clone(), "a name has"),
        (".lock", good.clone(), "a name has"),
        ("%FF", good.clone(), "UTF-8"),
        (&"a".repeat(129), good.clone(), "up to 128"),
    ] {
        put(&service, route, body).assert_error(400, words);
    }
    put(&service, "a", [0x1f, 0x8b, 8, 0]).assert_error(400, "did not come whole");
    put(&service, "a?from=live", "").assert_error(404, "traces");
    assert_eq!((names(&service), service.get("/v1/kept/a").text()), (json!(["a"]), &*good));
    assert_eq!(draft_bytes(folder.path()), 0);
}

#[test]
fn a_full_store_refuses_with_507_until_a_delete_and_still_takes_a_repeat() {
    let folder = TempDir::new().unwrap();
    let service = keeping(folder.path(), "10000");
    put(&service, "a", rows_of(1, 6)).json();
    put(&service, "b", rows_of(1, 4)).json();
    put(&service, "c", rows_of(1, 1)).assert_error(507, "raise --keep-bytes");
    // A client that reads nothing until it has sent all still gets the answer.
    put(&service, "c", rows_of(1, 20_000)).assert_error(507, "does not fit");
    // The length of this one is not known beforehand.
    let head =
        "PUT /v1/kept/c HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nTransfer-Encoding: chunked";
    let mut answer = String::new();
    service
        .send(&format!("{head}\r\n\r\n3e8\r\n{}\r\n0\r\n\r\n", rows_of(1, 1)))
        .read_to_string(&mut answer)
        .unwrap();
    assert!(answer.starts_with("HTTP/1.1 507"), "{answer}");

    put(&service, "a", rows_of(2, 7)).assert_error(507, "does not fit");
    assert_eq!(service.get("/v1/kept/a").text(), rows_of(1, 6));
    put(&service, "a", rows_of(2, 6)).json();
    delete(&service, "b").json();
    put(&service, "c", rows_of(1, 4)).json();
    std::fs::remove_file(folder.path().join("kept/traces/a.jsonl")).unwrap();
    put(&service, "d", rows_of(1, 6)).json();
    assert_eq!(names(&service), json!(["c", "d"]));
}

#[test]
fn a_put_is_whole_or_absent_when_its_client_vanishes_or_the_service_is_killed() {
    let folder = TempDir::new().unwrap();
    let mut service = keeping(folder.path(), "900000");
    put(&service, "old", rows_of(1, 5)).json();
    drop(half_put(&service, folder.path(), "old"));
    eventually(|| draft_bytes(folder.path()) == 0);

    let _unfinished = ["old", "new"].map(|name| half_put(&service, folder.path(), name));
    assert_eq!(service.get("/v1/kept/old").text(), rows_of(1, 5));
    service.kill();
    let service = keeping(folder.path(), "900000");
    assert_eq!((names(&service), draft_bytes(folder.path())), (json!(["old"]), 0));
    assert_eq!(service.get("/v1/kept/old").text(), rows_of(1, 5));
    put(&service, "rest", rows_of(1, 895)).json();
}

#[test]
fn many_clients_at_once_see_only_whole_traces_and_never_overfill_the_store() {
    const CAPACITY: u64 = 400_000;
    let folder = TempDir::new().unwrap();
    let service = keeping(folder.path(), &CAPACITY.to_string());
    let client = |mark: usize| {
        let mut random = fastrand::Rng::with_seed(mark as u64);
        let mut stored = 0;
        for _ in 0..12 {
            let name = format!("n{}", random.usize(..6));
            let status = put(&service, &name, rows_of(mark, 70 + mark)).status;
            assert!([200, 201, 507].contains(&status), "{status}");
            stored += usize::from(status != 507);
            let read = service.get(&format!("/v1/kept/{name}"));
            assert!(read.status == 404 || (0..8).any(|mark| read.text() == rows_of(mark, 70 + mark)));
            assert!(service.get("/v1/kept").json()["bytes"].as_u64() <= Some(CAPACITY));
            if random.bool() {
                assert!([200, 404].contains(&delete(&service, &name).status));
            }
        }
        stored
    };
    let stored: usize = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..8).map(|mark| scope.spawn(move || client(mark))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    let files = folder.path().join("kept/traces").read_dir().unwrap();
    let on_disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(stored > 8);
    assert_eq!(service.get("/v1/kept").json()["bytes"], on_disk);
    // No refused put has kept any room.
    put(&service, "rest", rows_of(0, ((CAPACITY - on_disk) / 1000) as usize)).json();
}

#[test]
fn a_large_trace_goes_in_and_out_in_bounded_memory() {
    let folder = TempDir::new().unwrap();
    let service = keeping(folder.path(), "1G");
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", service.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    let before_kib = peak_kib();
    let trace = rows_of(1, 60_000);
    put(&service, "large", &trace).json();
    assert!(service.get("/v1/kept/large").text() == trace);
    assert!(peak_kib() - before_kib < 20_000, "{before_kib} KiB, and then {}", peak_kib());
}

#[test]
fn from_live_keeps_a_trace_that_answers_as_the_folder_does_with_those_filters() {
    let job = finished_job();
    let folder = TempDir::new().unwrap();
    let traces = job.folder.path().display();
    let service = Service::start(folder.path(), &format!("{traces} --keep-dir kept"));
    for (filter, keys) in [
        ("skip-warmup=0", &["phases", "by_rank", "chunks", "time_to_first_token", "problems"][..]),
        ("step=4-7", &["phases", "by_rank", "chunks", "problems"]),
        ("request=r3", &["phases", "chunks", "problems"]),
    ] {
        put(&service, &format!("part?from=live&{filter}"), "").json();
        let kept = run(folder.path(), "report kept/traces/part.jsonl --json").json();
        let live = run(folder.path(), &format!("report {traces} --json --{filter}")).json();
        keys.iter().for_each(|key| assert_eq!(kept[key], live[key], "{filter}: {key}"));
        assert!(kept["omissions"][0].as_str().unwrap().contains("an excerpt"));
    }
    put(&service, "none?from=live&step=99", "").assert_error(404, "the steps run from 0 to 9");
}

#[test]
fn an_excerpt_does_not_divide_the_time_of_a_request_whose_chunks_it_cuts_off() {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("traces")).unwrap();
    Served::blocked(0).write(&folder.path().join("traces"));
    let service = keeping(folder.path(), "1M");
    put(&service, "start?from=live&step=0-2", "").json();
    let entry = |id| {
        run(folder.path(), &format!("requests kept/traces/start.jsonl --json --request {id}")).json()["requests"][0]
            .clone()
    };
    assert_eq!(entry("first")["parts"]["compute_ms"], 1100.0);
    let second = entry("second");
    assert_eq!((&second["elapsed_ms"], &second["parts"]["compute_ms"]), (&json!(1939.0), &Value::Null));
}

#[test]
fn redact_strips_hosts_and_text_fields_and_leaves_the_figures() {
    let folder = TempDir::new().unwrap();
    let add_secrets = |line: &str| {
        let row: Value = line.parse().unwrap();
        match row["phase"].as_str().unwrap() {
            "trace.open" => with(row, json!({"host": "secret-host", "flight": "/secret/ring"})),
            "mlp" | "chunk.begin" => with(row, json!({"user": "secret", "reason": "secret", "tokens": 7})),
            _ => row,
        }
    };
    let files = Planted { chunks: 8, ..Planted::default() }.files();
    let mut rows: Vec<_> = files.concat().lines().map(add_secrets).collect();
    rows.insert(1, json!({"phase": "trace.engine", "rank": 0, "engine": "vllm", "model": "/secret/model"}));
    std::fs::create_dir(folder.path().join("traces")).unwrap();
    std::fs::write(folder.path().join("traces/all.jsonl"), text(&rows)).unwrap();
    let service = keeping(folder.path(), "1M");
    let live = run(folder.path(), "report traces --json").json();
    for (route, body) in
        [("clean?transform=redact", text(&rows)), ("clean?transform=redact&from=live", "".into())]
    {
        put(&service, route, body).json();
        let kept = service.get("/v1/kept/clean");
        assert!(!kept.text().contains("secret") && kept.text().contains("\"tokens\":7"), "{route}");
        let report = run(folder.path(), "report kept/traces/clean.jsonl --json").json();
        for key in ["phases", "by_layer", "collectives", "problems"] {
            assert_eq!(report[key], live[key], "{route}: {key}");
        }
    }
}

#[test]
fn a_store_needs_a_folder_of_its_own() {
    let folder = TempDir::new().unwrap();
    Service::start(folder.path(), "traces").get("/v1/kept").assert_error(404, "--keep-dir");
    let _first = keeping(folder.path(), "1M");
    for (arguments, words) in [
        ("--keep-dir kept", "another service keeps"),
        ("--keep-dir ./traces", "is a trace folder"),
        ("--keep-dir kept/.lock/inside", "a writable folder"),
        ("--keep-dir other --keep-bytes lots", "such as 500M"),
        ("--keep-incidents", "--keep-dir"),
    ] {
        let ran = run(folder.path(), &format!("serve traces --listen 127.0.0.1:0 {arguments}"));
        assert!(ran.code == 2 && ran.stderr.contains(words), "{}", ran.stderr);
    }
}
