use serde_json::{Value, json};

use crate::traces::*;
use crate::{of_phase, run, run_with, screen};

fn report(files: &[Vec<Value>]) -> Value {
    run(folder(&files.iter().map(|rows| text(rows)).collect::<Vec<_>>()).path(), "report . --json").json()
}

fn figures(report: &Value, phase: &str, clock: &str) -> [f64; 3] {
    let phases = report["phases"].as_array().unwrap();
    let found = phases.iter().find(|summary| summary["phase"] == phase && summary["clock"] == clock).unwrap();
    ["count", "total_ms", "self_ms"].map(|key| found[key].as_f64().unwrap())
}

#[test]
fn it_recovers_planted_costs_and_the_late_rank() {
    let report = report(&[rank(0), rank(1)]);
    let indexer = json!({"phase": "indexer", "clock": "host", "count": 8, "failed": 0, "total_ms": 200.0,
        "self_ms": 200.0, "chunk_percent": 100.0 * 200.0 / 240.0, "median_ms": 25.0, "p95_ms": 40.0});
    assert_eq!(report["phases"][1], indexer);
    assert_eq!(figures(&report, "chunk.total", "host"), [8.0, 240.0, 20.0]);
    assert_eq!(
        report["stragglers"],
        json!([{"rank": 1, "caused_wait_ms": 12.0, "clock": "host", "last_at": 4}])
    );
    let keys = ["complete", "problems", "ranks", "chunks", "never_fired"];
    assert_eq!(json!(keys.map(|key| &report[key])), json!([true, [], [0, 1], 4, ["mlp", "moe"]]));
}

#[test]
fn it_reads_well_and_opens_with_what_is_missing() {
    let mut damaged = rank(1);
    damaged.pop();
    damaged.push(json!({"phase": "trace.skip", "rank": 1, "probe": "mlp", "reason": "torch_compile"}));
    damaged.push(with(
        span("\u{1b}[2J", 3, 99, None, 0, 1),
        json!({"rank": 1, "failed": true, "cuda_ms": 0.25}),
    ));
    damaged.push(with(span(&"a.long.qualified.name.".repeat(6), 3, 98, None, 0, 1), json!({"rank": 1})));
    insta::assert_snapshot!(screen(folder(&[text(&rank(0)), text(&damaged)]).path(), "report ."));
}

#[test]
fn no_time_is_added_twice_and_clocks_are_not_mixed() {
    let on_gpu = |row, stream, start_ms: u64, ms| {
        with(row, json!({"cuda_ms": ms, "cuda_start_ns": start_ms * 1_000_000, "stream": stream}))
    };
    let rows = vec![
        span("outer", 0, 0, None, 0, 100),
        span("recursive", 0, 1, Some(0), 0, 40),
        span("recursive", 0, 2, Some(1), 10, 10),
        with(span("worker", 0, 3, Some(0), 30, 20), json!({"thread": 2})),
        on_gpu(span("outer", 0, 4, Some(0), 60, 1), 1, 200, 10),
        on_gpu(span("kernel", 0, 5, Some(4), 60, 1), 1, 200, 4),
        on_gpu(span("kernel", 0, 6, Some(4), 60, 1), 2, 208, 50),
    ];
    let report = report(&[whole(0, rows)]);
    assert_eq!(figures(&report, "recursive", "host"), [2.0, 40.0, 40.0]);
    assert_eq!(figures(&report, "outer", "host"), [1.0, 100.0, 50.0]);
    assert_eq!(figures(&report, "outer", "cuda"), [1.0, 10.0, 4.0]);
}

#[test]
fn flat_rows_give_the_same_answers() {
    let flatten = |rows: Vec<Value>| {
        let rows = rows.into_iter().filter(|row| row["step"].is_u64());
        let flat = |row: Value| {
            let members = begin(row["step"].as_u64().unwrap())["members"].take();
            with(row, json!({"step": null, "parent": null, "run": "r1", "members": members}))
        };
        rows.map(flat).collect::<Vec<_>>()
    };
    let flat = report(&[flatten(rank(0)), flatten(rank(1))]);
    let nested = report(&[rank(0), rank(1)]);
    for key in ["complete", "chunks", "phases", "stragglers", "by_prefix"] {
        assert_eq!(flat[key], nested[key], "{key}");
    }
    let mut holed = flatten(rank(0));
    holed.remove(2);
    assert_eq!(report(&[holed])["problems"], json!(["rank 0 has a gap: 1 event number(s) are missing"]));
}

#[test]
fn several_runs_are_never_merged() {
    let later = |rank_number, run| {
        text(&rank(rank_number)).replace("\"unix_ns\":", "\"unix_ns\":999999999").replace("r1", run)
    };
    for (second_name, selector) in [("r1", "2"), ("r2", "r2")] {
        let folder = folder(&[text(&rank(0)), text(&rank(1)), later(0, second_name)]);
        let refused = run(folder.path(), "report .");
        assert!(refused.code == 2 && refused.stderr.contains("hold 2 runs"), "{}", refused.stderr);
        assert_eq!(run(folder.path(), "report . --json --run 1").json()["ranks"], json!([0, 1]));
        assert_eq!(
            run(folder.path(), &format!("report . --json --run {selector}")).json()["ranks"],
            json!([0])
        );
    }
}

#[test]
fn unusable_input_exits_with_2_and_names_the_cause() {
    let newer = r#"{"phase":"trace.open","format":7}"#.to_owned();
    for (files, path, message) in [
        (vec![], ".", "holds no .jsonl file"),
        (vec![], "absent", "cannot read absent"),
        (vec!["hello\n".into()], ".", "0.jsonl line 1 is not a row"),
        (vec![newer], ".", "has format 7"),
    ] {
        let ran = run(folder(&files).path(), &format!("report {path}"));
        assert!(ran.code == 2 && ran.stdout.is_empty() && ran.stderr.contains(message), "{}", ran.stderr);
    }
}

#[test]
fn filters_pick_phases_ranks_and_steps_and_refuse_to_pick_nothing() {
    let folder = folder(&[text(&rank(0)), text(&rank(1))]);
    let picked = |filters: &str| run(folder.path(), &format!("report . --json {filters}")).json();
    for (filters, count, total_ms) in
        [("--rank 1", 4.0, 100.0), ("--step 0,2-", 6.0, 160.0), ("--skip-warmup 3 --rank 0-0", 1.0, 40.0)]
    {
        assert_eq!(figures(&picked(filters), "indexer", "host")[..2], [count, total_ms], "{filters}");
    }
    let one_phase = picked("--phase chunk*");
    assert_eq!(
        (one_phase["phases"].as_array().unwrap().len(), figures(&one_phase, "chunk.total", "host")[2]),
        (1, 20.0)
    );
    assert_eq!((&picked("--rank 0")["complete"], &picked("--step 1")["chunks"]), (&json!(true), &json!(1)));
    for filter in ["--rank 5", "--step 9", "--phase nothing", "--skip-warmup 4", "--step 3-1"] {
        let ran = run(folder.path(), &format!("report . {filter}"));
        assert!(ran.code == 2 && ran.stderr.contains(filter.split(' ').next().unwrap()), "{}", ran.stderr);
    }
}

#[test]
fn a_request_is_followed_by_its_id_and_shared_time_is_not_divided() {
    let hash = |id| trace_runtime::__private::request_hash("r1", Some(b"secret"), id);
    let member = |id, prefix: u64| json!({"request": hash(id), "chunk": format!("{id}:{prefix}"), "prefix_tokens": prefix, "new_tokens": 100});
    let mut rows = rank(0);
    rows[0]["world_size"] = json!(1);
    rows[1]["members"] = json!([member("mine", 0)]);
    rows[6]["members"] = json!([member("other", 0), member("mine", 100)]);
    rows[11]["members"] = json!([member("other", 100)]);
    rows[16] = with(rows[16].clone(), json!({"members": [member("mine", 200)], "decode_tokens": 3}));
    let folder = folder(&[text(&rows)]);
    let key = [("PREFILL_TRACE_KEY", "secret")];
    let report = run_with(folder.path(), "report . --json --request mine", &key).json();
    let path = &report["request"];
    assert_eq!(
        json!([path["alone_ms"], path["shared_ms"], of_phase(&report["phases"], "indexer")["total_ms"]]),
        json!([15.0, 70.0, 70.0])
    );
    assert_eq!(
        path["chunks"][1],
        json!({"step": 1, "prefix_tokens": 100, "new_tokens": 100, "batch_tokens": 200, "shared": true, "ms": 25.0})
    );
    assert!(run(folder.path(), "report . --request mine").stderr.contains("PREFILL_TRACE_KEY"));
    insta::assert_snapshot!(screen(folder.path(), &format!("report . --request {}", hash("mine"))));
}

#[test]
fn spans_that_come_late_and_in_any_order_give_the_same_figures() {
    let files = testkit::Planted { on_gpu: true, chunks: 10, ..Default::default() }.files();
    let shuffled = files.iter().map(|text| {
        let mut lines: Vec<_> = text.split_inclusive('\n').collect();
        let last = lines.len() - 1;
        fastrand::Rng::with_seed(3).shuffle(&mut lines[1..last]);
        lines.concat()
    });
    let [ordered, shuffled] =
        [files.clone(), shuffled.collect()].map(|files| run(folder(&files).path(), "report .").stdout);
    assert_eq!(ordered, shuffled);
}
