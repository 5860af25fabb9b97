use serde_json::{Value, json};

use crate::run;
use crate::traces::*;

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
        "self_ms": 200.0, "median_ms": 25.0, "p95_ms": 40.0});
    assert_eq!(report["phases"][1], indexer);
    assert_eq!(figures(&report, "chunk.total", "host"), [8.0, 240.0, 20.0]);
    assert_eq!(report["stragglers"], json!([{"rank": 1, "caused_wait_ms": 12.0}]));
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
    let ran = run(folder(&[text(&rank(0)), text(&damaged)]).path(), "report .");
    assert_eq!(ran.code, 0);
    insta::assert_snapshot!(ran.stdout);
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
    let (flat, nested) = (report(&[flatten(rank(0)), flatten(rank(1))]), report(&[rank(0), rank(1)]));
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
