use serde_json::json;

use crate::run;
use crate::traces::*;

#[test]
fn a_complete_trace_passes_however_its_files_are_named() {
    let folder = folder(&[text(&rank(0)) + &text(&rank(1))]);
    let ran = run(folder.path(), "check . 0.jsonl");
    assert_eq!((ran.code, &*ran.stdout), (0, "The trace is complete.\n"));
}

#[test]
fn each_kind_of_damage_fails_and_is_named() {
    let good = text(&rank(1));
    let without = |line: usize| text(&[&rank(1)[..line], &rank(1)[line + 1..]].concat());
    let gap = json!({"phase": "trace.gap", "rank": 1, "reason": "queue_full", "spans": 41});
    for (second_file, message) in [
        (String::new(), "missing rank 1 of 2"),
        (format!("{good}{gap}\n"), "rank 1 has a gap: 41 span(s) lost (queue_full)"),
        (without(21), "rank 1 has no trace.close"),
        (without(2), "rank 1 wrote 12 spans, but its file holds 11"),
        (without(5), "1 chunk(s) that lack their chunk.begin or chunk.end"),
        (good[..good.len() - 9].into(), "1.jsonl line 22 is torn"),
        (good.replace("abc:300", "abd:300"), "ranks disagree"),
        (good.replace("aaa", "bbb"), "ranks ran different overlays"),
    ] {
        let folder = folder(&[text(&rank(0)), second_file]);
        let ran = run(folder.path(), "check .");
        assert!(ran.code == 1 && ran.stdout.contains(message), "{message}: {}", ran.stdout);
        assert_eq!(run(folder.path(), "report . --json").json()["complete"], false);
    }
}

#[test]
fn data_parallel_replicas_may_run_different_chunks() {
    let replica = |number| {
        let mut rows = rank(number);
        rows[0]["groups"] = json!({"dp": number});
        text(&rows).replace("abc", &format!("request{number}"))
    };
    let report = run(folder(&[replica(0), replica(1)]).path(), "report . --json").json();
    assert_eq!([&report["problems"], &report["chunks"]], [&json!([]), &json!(8)]);
}
