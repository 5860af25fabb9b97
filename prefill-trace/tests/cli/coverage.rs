//! The chunks' time that no phase explains.

use serde_json::{Value, json};

use crate::run;
use crate::traces::*;

/// One chunk of 100 ms, with these spans. Each is its phase, its parent, its start and its length.
fn report(spans: &[(&str, u64, u64, u64)], options: &str) -> Value {
    let mut rows = vec![begin(0), span("chunk.total", 0, 0, None, 0, 100)];
    for (&(phase, parent, start_ms, ms), event) in spans.iter().zip(1..) {
        rows.push(span(phase, 0, event, Some(parent), start_ms, ms));
    }
    rows.push(json!({"phase": "chunk.end", "step": 0}));
    run(folder(&[text(&whole(0, rows))]).path(), format!("report . --json {options}").trim_end()).json()
}

fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[test]
fn time_only_in_a_layer_or_a_replay_is_uncovered_unless_a_phase_is_around_it() {
    let spans = [
        ("layer", 0, 0, 40),
        ("mlp", 1, 0, 30),
        ("graph.replay", 0, 40, 20),
        ("compiled.piece", 0, 60, 35),
        ("graph.replay", 4, 60, 35),
    ];
    for options in ["", "--phase mlp"] {
        let report = report(&spans, options);
        assert_eq!(report["uncovered_percent"], 35.0);
        let places = ["chunk_ms", "layer_ms", "graph_replay_ms"].map(|key| report["uncovered"][key].as_f64());
        assert_eq!(places, [Some(5.0), Some(10.0), Some(20.0)]);
    }
}

#[test]
fn much_of_it_is_said_first_with_what_to_do_and_a_little_is_not_said() {
    for (phase, advice) in [("graph.replay", "--enforce-eager"), ("layer", "what a layer calls")] {
        let report = report(&[("attention", 0, 0, 18), (phase, 0, 18, 80)], "");
        assert_eq!(kinds(&report), ["uncovered", "costliest_phase", "cannot_tell"]);
        let [first, second] = [0, 1].map(|index| report["findings"][index]["text"].as_str().unwrap());
        assert!(first.contains("82% of") && first.contains(advice) && second.starts_with("attention has"));
    }
    assert_eq!(kinds(&report(&[("mlp", 0, 0, 85)], "")), ["costliest_phase", "uncovered", "cannot_tell"]);
    assert_eq!(kinds(&report(&[("mlp", 0, 0, 95)], "")), ["costliest_phase", "cannot_tell"]);
}

#[test]
fn with_no_chunk_there_is_no_figure() {
    let rows = whole(0, vec![json!({"phase": "mlp", "event": 0, "host_start_ns": 1, "wall_ms": 5})]);
    assert!(run(folder(&[text(&rows)]).path(), "report . --json").json()["uncovered_percent"].is_null());
}
