//! `requests`, and what `report` says of requests.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::served::{Served, hash};
use crate::traces::{text, with};
use crate::{assert_near, run, screen};

const PARTS: [&str; 6] =
    ["frontend_ms", "queue_ms", "kv_wait_ms", "compute_ms", "between_chunks_ms", "sampling_ms"];

#[track_caller]
fn entry(folder: &Path, id: &str) -> Value {
    let found = run(folder, &format!("requests . --json --request {id}")).json();
    assert_eq!(found["requests"].as_array().unwrap().len(), 1, "{found}");
    found["requests"][0].clone()
}

/// The parts in their order, in whole milliseconds.
fn parts(entry: &Value) -> Value {
    PARTS.map(|part| entry["parts"][part].as_f64().map(|ms| ms.round() as u64)).into_iter().collect()
}

fn keys(entry: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| entry[name].clone()).collect()
}

fn behind(entry: &Value) -> Vec<(String, u64)> {
    let others = entry["waited_behind"].as_array().unwrap().iter();
    others
        .map(|other| {
            (other["request"].as_str().unwrap().into(), other["ms"].as_f64().unwrap().round() as u64)
        })
        .collect()
}

const TOKENS: [&str; 4] = ["prompt_tokens", "cached_tokens", "computed_tokens", "recomputed_tokens"];

#[test]
fn a_blocked_request_has_parts_that_add_up_and_names_those_in_its_way() {
    let folder = Served::blocked(0).folder();
    let short = entry(folder.path(), "short");
    assert_eq!(parts(&short), json!([4, 1716, 0, 120, 0, 9]));
    assert_eq!(
        keys(&short, &["ttft_ms", "state", "arrived"]),
        json!([1849.0, "finished", "2026-12-25T03:00:00.1Z"])
    );
    assert_eq!(behind(&short), [(hash("first"), 1006), (hash("second"), 700)]);

    let second = entry(folder.path(), "second");
    assert_eq!(parts(&second), json!([4, 1100, 0, 820, 6, 9]));
    assert_eq!(keys(&second, &TOKENS), json!([3000, 1500, 1500, 0]));

    let all = run(folder.path(), "requests . --json --slowest 2").json();
    let listed: Vec<_> = all["requests"].as_array().unwrap().iter().map(|one| &one["ttft_ms"]).collect();
    assert_eq!(listed, [1939.0, 1849.0]);
    assert_eq!(keys(&all, &["count", "explained", "problems"]), json!([3, 3, []]));
    assert_eq!(all["ttft_ms"]["median"], 1849.0);
    assert_near(&all["cache_hit_percent"], 100.0 * 1500.0 / 5020.0, 1e-9);
}

#[test]
fn it_reads_well() {
    let folder = Served::blocked(0).folder();
    let commands = ["requests .", "requests . --request client-short", "report ."];
    insta::assert_snapshot!(commands.map(|command| screen(folder.path(), command)).join("\n=====\n"));
}

#[test]
fn the_clients_id_the_engines_id_and_the_start_of_the_hash_find_the_same_entry_in_both_commands() {
    let folder = Served::blocked(0).folder();
    let expected = entry(folder.path(), "short");
    for id in ["client-short", "short", &hash("short"), &hash("short")[..8].to_uppercase()] {
        assert_eq!(entry(folder.path(), id), expected);
        let report = run(folder.path(), &format!("report . --json --request {id}")).json();
        assert_eq!(with(report["request"].clone(), expected.clone()), report["request"]);
        assert_eq!(keys(&report["request"], &["shared_ms", "alone_ms"]), json!([120.0, 0.0]));
    }
    for command in ["requests", "report"] {
        let unknown = run(folder.path(), &format!("{command} . --request client-nobody"));
        assert!(unknown.code == 2 && unknown.stderr.contains("X-Request-Id"), "{}", unknown.stderr);
    }
}

#[test]
fn a_report_says_that_most_of_the_time_is_queueing_before_any_phase() {
    let report = run(Served::blocked(0).folder().path(), "report . --json").json();
    assert!(
        report["findings"][0]["text"].as_str().unwrap().contains("Most of it is queueing (57%)"),
        "{report}"
    );
    assert_eq!(report["time_to_first_token"]["parts"]["queue_ms"], 6.0 + 1100.0 + 1716.0);
}

#[test]
fn requests_are_found_across_restarts_even_if_an_id_is_used_again() {
    let folder = Served::blocked(0).folder();
    let mut later = Served::starting_at(60_000);
    for (start_ms, id) in [(60_000, "short"), (61_000, "short"), (62_000, "new")] {
        later.arrive(start_ms, id, 20).chunk(start_ms + 10, start_ms + 30, &[(id, 0, 20)]);
        later.events(id, &[(start_ms + 35, "first_token"), (start_ms + 50, "finished")]);
    }
    later.write(folder.path());
    let found = run(folder.path(), "requests . --json --request client-short").json();
    let found = found["requests"].as_array().unwrap().iter();
    let found: Value = found.map(|one| keys(one, &["run_number", "ttft_ms", "recomputed_tokens"])).collect();
    assert_eq!(found, json!([[1, 1849.0, 0], [2, 35.0, 0], [2, 35.0, 0]]));
    assert_eq!(run(folder.path(), "requests . --json --run latest").json()["count"], 3);
    // The request says which launch is meant.
    assert_eq!(run(folder.path(), "report . --json --request client-new").json()["request"]["run_number"], 2);
    assert!(run(folder.path(), "report . --request short").stderr.contains("hold 2 runs"));
}

#[test]
fn a_request_that_is_aborted_in_the_queue_waited_behind_those_that_were_decoding() {
    let mut server = Served::default();
    server.arrive(0, "a", 10).arrive(0, "b", 10).chunk(10, 20, &[("a", 0, 10), ("b", 0, 10)]);
    server
        .events("a", &[(25, "first_token"), (900, "finished")])
        .events("b", &[(25, "first_token"), (900, "finished")]);
    server.arrive(96, "gone", 10).events("gone", &[(500, "aborted")]);
    let folder = server.folder();
    let gone = entry(folder.path(), "gone");
    assert_eq!(keys(&gone, &["state", "ttft_ms", "elapsed_ms"]), json!(["aborted", null, 404.0]));
    assert_eq!(parts(&gone), json!([4, 400, 0, 0, 0, null]));
    assert_eq!(behind(&gone), [(hash("a"), 200), (hash("b"), 200)]);
    assert!(screen(folder.path(), "report . --request gone").contains("aborted after 404.0 ms"));
}

#[test]
fn a_preemption_is_queueing_again_and_its_tokens_count_as_recomputed_before_or_after_the_first() {
    let mut server = Served::default();
    server
        .arrive(0, "early", 200)
        .chunk(10, 110, &[("early", 0, 100)])
        .events("early", &[(120, "preempted")]);
    server.arrive(100, "late", 50).chunk(120, 320, &[("late", 0, 50)]);
    server.events("late", &[(322, "first_token"), (328, "preempted")]);
    server.chunk(330, 430, &[("early", 0, 100)]).chunk(440, 540, &[("early", 100, 100)]);
    server.events("early", &[(545, "first_token")]).chunk(600, 700, &[("late", 0, 57)]);
    let folder = server.folder();
    let early = entry(folder.path(), "early");
    assert_eq!(parts(&early), json!([4, 6 + 210, 0, 300, 10 + 10, 5]));
    assert_eq!((keys(&early, &TOKENS), &early["preemptions"]), (json!([200, 0, 200, 100]), &json!(1)));
    // Its chunk, and the 6 ms for which it decoded.
    assert_eq!(behind(&early), [(hash("late"), 206)]);
    let late = entry(folder.path(), "late");
    assert_eq!((keys(&late, &TOKENS), &late["ttft_ms"]), (json!([50, 0, 50, 57]), &json!(222.0)));
}

#[test]
fn the_wait_for_kv_is_its_own_part_also_where_no_chunk_runs() {
    let mut server = Served::default();
    server.arrive(0, "loaded", 100).events("loaded", &[(10, "waiting_for_kv"), (210, "queued")]);
    server.chunk(220, 230, &[("loaded", 99, 1)]).events("loaded", &[(235, "first_token")]);
    server.arrive(0, "handed-over", 100);
    server.events(
        "handed-over",
        &[(10, "waiting_for_kv"), (310, "queued"), (320, "scheduled"), (350, "first_token")],
    );
    let folder = server.folder();
    assert_eq!(parts(&entry(folder.path(), "loaded")), json!([4, 16, 200, 10, 0, 5]));
    assert_eq!(parts(&entry(folder.path(), "handed-over")), json!([4, 16, 300, 0, 0, 30]));
}

#[test]
fn on_a_gpu_the_times_are_the_cards_and_not_those_of_the_launch() {
    let mut server = Served::default();
    server.arrive(0, "a", 10).chunk(10, 12, &[("a", 0, 10)]).events("a", &[(305, "first_token")]);
    let start_ns = server.rank[1]["host_start_ns"].as_u64().unwrap() + 90_000_000;
    server.rank[1] = with(server.rank[1].clone(), json!({"cuda_ms": 200, "cuda_start_ns": start_ns}));
    assert_eq!(parts(&entry(server.folder().path(), "a")), json!([4, 96, 0, 200, 0, 5]));
}

#[test]
fn a_chunk_that_was_not_sampled_leaves_nulls_and_never_a_smaller_total() {
    let mut server = Served::default();
    server
        .arrive(0, "cut", 300)
        .events("cut", &[(8, "scheduled")])
        .chunk(10, 110, &[("cut", 0, 100)])
        .skip_chunk();
    server.chunk(210, 310, &[("cut", 200, 100)]).events("cut", &[(315, "first_token")]);
    server
        .arrive(50, "whole", 20)
        .chunk(320, 340, &[("whole", 0, 20)])
        .events("whole", &[(345, "first_token")]);
    server.arrive(400, "unseen", 20).skip_chunk().events("unseen", &[(445, "first_token")]);
    let folder = server.folder();
    let cut = entry(folder.path(), "cut");
    assert_eq!(parts(&cut), json!([4, 4, 0, null, null, null]));
    assert_eq!(keys(&cut, &["ttft_ms", "elapsed_ms"]), json!([null, 315.0]));
    assert_eq!(parts(&entry(folder.path(), "unseen")), json!([4, null, 0, null, null, null]));
    // Its own chunk has all its tokens, so the missing one was another request's.
    assert_eq!(entry(folder.path(), "whole")["ttft_ms"], 295.0);
    let all = run(folder.path(), "requests . --json").json();
    assert_eq!(keys(&all, &["timed", "explained"]), json!([3, 1]));
    assert_eq!(all["ttft_ms"]["median"], 295.0);
}

#[test]
fn a_trace_with_no_request_rows_says_what_it_lacks() {
    let mut server = Served::blocked(0);
    server.front_end.clear();
    let folder = server.folder();
    let second = entry(folder.path(), "second");
    assert_eq!(parts(&second), json!([null, null, null, 820, 6, null]));
    assert_eq!(keys(&second, &["ttft_ms", "arrived", "state"]), json!([null, null, "unknown"]));
    assert_eq!(keys(&second, &TOKENS), json!([3000, 1500, 1500, 0]));
    assert!(screen(folder.path(), "requests . --request second").contains("Not recorded: front end, queue"));
    assert_eq!(run(folder.path(), "report . --json").json()["time_to_first_token"], Value::Null);

    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    let released = run(&fixtures, "requests format-1/trace --json").json();
    assert!(released["count"].as_u64() > Some(0) && released["ttft_ms"]["median"].is_null(), "{released}");
}

#[test]
fn a_request_that_still_waits_is_timed_to_the_end_of_the_trace() {
    let mut server = Served::blocked(0);
    server.arrive(1000, "stuck", 20);
    let stuck = entry(server.folder().path(), "stuck");
    assert_eq!(keys(&stuck, &["state", "ttft_ms", "elapsed_ms"]), json!(["unfinished", null, 1100.0]));
}

#[test]
fn the_cost_of_a_cache_miss_is_estimated_from_the_runs_own_chunks() {
    let mut server = Served::default();
    let mut now_ms = 0;
    // A chunk takes 5 ms, and 1 ms for every 10 tokens.
    for (number, cached) in [0, 0, 300, 500, 800, 900, 990].into_iter().enumerate() {
        let id = number.to_string();
        let end_ms = now_ms + 15 + (1000 - cached) / 10;
        server.arrive(now_ms, &id, 1000).chunk(now_ms + 10, end_ms, &[(&id, cached, 1000 - cached)]);
        server.events(&id, &[(end_ms, "first_token")]);
        now_ms = end_ms + 10;
    }
    let folder = server.folder();
    assert_near(&entry(folder.path(), "1")["cache_miss_estimate_ms"], 99.9, 0.01);
    assert_near(&entry(folder.path(), "4")["cache_miss_estimate_ms"], 19.9, 0.01);
    assert!(screen(folder.path(), "requests . --request 4").contains("an estimated 19.9 ms"));
}

#[test]
fn request_rows_that_were_lost_or_taken_out_fail_the_check() {
    let mut server = Served::blocked(0);
    server
        .front_end
        .push(json!({"phase": "trace.gap", "reason": "queue_full", "spans": 0, "pt_request_rows": 3}));
    let folder = server.folder();
    let file = folder.path().join("requests-p11.jsonl");
    let text = std::fs::read_to_string(&file).unwrap();
    let kept: Vec<_> = text.lines().filter(|line| !line.contains("finished")).collect();
    std::fs::write(&file, kept.join("\n")).unwrap();
    let expected = json!([
        "the front end with pid 11 has a gap: 3 request row(s) lost (queue_full)",
        "the front end with pid 11 wrote 12 request rows, but its file holds 9"
    ]);
    for command in ["check", "requests"] {
        assert_eq!(run(folder.path(), &format!("{command} . --json")).json()["problems"], expected);
    }
}

#[test]
fn a_front_end_is_no_rank_and_its_file_reads_alone() {
    let folder = Served::blocked(0).folder();
    assert_eq!(run(folder.path(), "runs . --json").json()["runs"][0]["ranks"], json!([0]));
    assert_eq!(run(folder.path(), "watch . --once --json").json()["other_servers"], json!([]));

    let alone = TempDir::new().unwrap();
    std::fs::copy(folder.path().join("requests-p11.jsonl"), alone.path().join("requests-p11.jsonl")).unwrap();
    let short = entry(alone.path(), "client-short");
    assert_eq!(
        (parts(&short), &short["elapsed_ms"]),
        (json!([4, null, 0, null, null, null]), &json!(1849.0))
    );
    for command in
        ["report .", "check .", "fit .", "export . --format html -o -", "export . --format perfetto -o -"]
    {
        assert_eq!(run(alone.path(), command).code, 0, "{command}");
    }
    assert!(run(alone.path(), "runs .").stderr.contains("`prefill-trace requests` reads"));
}

#[test]
fn a_wait_whose_chunks_were_mostly_not_recorded_blames_nobody() {
    let mut server = Served::default();
    server.arrive(0, "small", 10).arrive(0, "late", 10).chunk(10, 90, &[("small", 0, 10)]).skip_chunk();
    server.chunk(700, 720, &[("late", 0, 10)]).events("late", &[(725, "first_token")]);
    let folder = server.folder();
    assert_eq!(entry(folder.path(), "late")["unseen_wait_ms"], 610.0);
    let shown = screen(folder.path(), "requests . --request late").replace('\n', " ");
    assert!(
        shown.contains("696.0 ms queueing. What ran in 610.0 ms of its wait was not recorded."),
        "{shown}"
    );
}

#[test]
fn with_a_rank_missing_compute_cannot_be_told_from_sampling() {
    let folder = Served::blocked(0).folder();
    edit(&folder.path().join("prefill-r0-p10.jsonl"), |rows| rows[0]["world_size"] = 2.into());
    assert_eq!(parts(&entry(folder.path(), "short")), json!([4, null, 0, null, null, null]));
    assert!(!screen(folder.path(), "requests . --request short").contains("It spent"));
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<Value>)) {
    let old = std::fs::read_to_string(file).unwrap();
    let mut rows = old.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    change(&mut rows);
    std::fs::write(file, text(&rows)).unwrap();
}

#[test]
fn a_front_end_that_is_killed_is_a_problem_and_its_requests_get_no_false_end() {
    let mut server = Served::default();
    server.arrive(0, "done", 10).chunk(10, 20, &[("done", 0, 10)]).events("done", &[(25, "first_token")]);
    server.arrive(50, "orphan", 10).chunk(2000, 2050, &[("orphan", 0, 10)]);
    let folder = server.folder();
    edit(&folder.path().join("requests-p11.jsonl"), |rows| {
        let killed_ns = rows[0]["host_start_ns"].as_u64().unwrap() + 200_000_000;
        let close = rows.pop().unwrap();
        rows.push(with(close, json!({"phase": "trace.idle", "pt_host_end_ns": killed_ns})));
    });
    let orphan = entry(folder.path(), "orphan");
    assert_eq!((parts(&orphan), &orphan["elapsed_ms"]), (json!([4, 1946, 0, 50, 0, null]), &Value::Null));
    assert!(run(folder.path(), "check .").stdout.contains("pid 11 was killed, and the ranks went on"));
}

#[test]
fn a_request_with_no_token_is_timed_to_its_abort_even_if_no_other_had_one() {
    let mut server = Served::default();
    server.arrive(0, "cut", 300).chunk(100, 350, &[("cut", 0, 100)]).events("cut", &[(200, "aborted")]);
    server
        .arrive(400, "unsent", 10)
        .chunk(410, 420, &[("unsent", 0, 10)])
        .events("unsent", &[(900, "aborted")]);
    let folder = server.folder();
    let cut = entry(folder.path(), "cut");
    assert_eq!((parts(&cut), &cut["elapsed_ms"]), (json!([4, 96, 0, 100, 0, null]), &json!(200.0)));
    // This one may have been decoding, in an engine that records no first token.
    assert_eq!(entry(folder.path(), "unsent")["elapsed_ms"], Value::Null);
}

#[test]
fn requests_that_have_one_id_at_the_same_time_get_no_figure() {
    let mut server = Served::default();
    server.arrive(0, "retry", 10).arrive(50, "retry", 10).chunk(100, 200, &[("retry", 0, 10)]);
    server.events("retry", &[(205, "first_token"), (220, "finished")]).chunk(300, 400, &[("retry", 0, 10)]);
    server.events("retry", &[(405, "first_token"), (420, "finished")]);
    server
        .arrive(500, "retry", 10)
        .chunk(510, 520, &[("retry", 0, 10)])
        .events("retry", &[(525, "first_token")]);
    let found = run(server.folder().path(), "requests . --json").json();
    let found: Value =
        found["requests"].as_array().unwrap().iter().map(|one| keys(one, &["uses", "elapsed_ms"])).collect();
    assert_eq!(found, json!([[1, 25.0], [2, null]]));
}

#[test]
fn two_servers_that_use_the_same_ids_keep_their_own_front_ends() {
    let folder = TempDir::new().unwrap();
    for (start_ms, arrival_ms, compute_ms) in [(0, 100, 50), (1, 500, 80)] {
        let mut server = Served::starting_at(start_ms);
        let end_ms = arrival_ms + 10 + compute_ms;
        server.arrive(arrival_ms, "0", 10).chunk(arrival_ms + 10, end_ms, &[("0", 0, 10)]);
        server.events("0", &[(end_ms, "first_token")]).arrive(1000, "last", 10).write(folder.path());
    }
    let found = run(folder.path(), "requests . --json --request 0").json();
    let found: Value = found["requests"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| keys(one, &["run_number", "ttft_ms"]))
        .collect();
    assert_eq!(found, json!([[2, 90.0], [1, 60.0]]));
}
