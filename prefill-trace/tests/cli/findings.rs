//! `report` on noisy traces, in each of which one thing is planted.

use serde_json::{Value, json};
use testkit::Planted;

use crate::traces::*;
use crate::{assert_near, of_phase, run, screen};

fn report(run_to_plant: Planted) -> Value {
    run(planted(&[("a", run_to_plant)]).path(), "report a --json").json()
}

fn finding<'a>(report: &'a Value, kind: &str) -> &'a str {
    let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
    found.map_or("", |finding| finding["text"].as_str().unwrap())
}

#[test]
fn a_healthy_run_gets_no_accusation() {
    for seed in 0..5 {
        let report = report(Planted { seed, ranks: 4, on_gpu: seed % 2 == 0, ..Planted::default() });
        let kinds: Vec<_> =
            report["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]).collect();
        assert_eq!(kinds, ["healthy", "costliest_phase", "growth"], "{}", report["findings"]);
        assert!(finding(&report, "growth").starts_with("indexer grows"));
    }
}

#[test]
fn a_straggler_is_named_with_its_phase_and_the_wait_that_it_caused() {
    let slowdown = |phase: &str, rank, _, _, _| if (phase, rank) == ("mlp", 2) { 1.5 } else { 1.0 };
    let report = report(Planted { ranks: 4, slowdown, on_gpu: true, ..Planted::default() });
    assert!(
        finding(&report, "straggler").starts_with("Rank 2 is late")
            && finding(&report, "straggler").contains("in mlp")
    );
    let usual_ms = of_phase(&report["by_rank"][0]["phases"], "mlp")["total_ms"].as_f64().unwrap();
    assert_near(&report["stragglers"][0]["caused_wait_ms"], 3.0 * 0.5 * usual_ms, 0.03);
    let all_reduce = &report["collectives"][0];
    let calls = 120.0 * 4.0;
    assert_near(&all_reduce["transfer_ms"], 4.0 * calls * Planted::ALL_REDUCE_MS, 1e-4);
    let total_ms = of_phase(&report["phases"], "collective.all_reduce")["total_ms"].as_f64().unwrap();
    assert_near(&all_reduce["wait_ms"], total_ms - 4.0 * calls * Planted::ALL_REDUCE_MS, 1e-4);
    assert_near(&report["throughput"][0]["per_second"], 4.0 * calls * 1e6 / (total_ms / 1e3), 1e-9);
}

#[test]
fn a_slow_layer_is_named_but_one_slow_start_is_a_slow_chunk() {
    let steady = report(Planted {
        slowdown: |phase, _, layer, _, _| if (phase, layer) == ("mlp", 3) { 2.0 } else { 1.0 },
        ..Planted::default()
    });
    assert!(finding(&steady, "slow_layer").starts_with("Layer 3 is slow"), "{}", steady["findings"]);
    let once = report(Planted {
        slowdown: |_, _, layer, step, _| if (layer, step) == (0, 0) { 400.0 } else { 1.0 },
        ..Planted::default()
    });
    assert!(
        finding(&once, "slow_layer").is_empty() && finding(&once, "slow_chunk").contains("--skip-warmup")
    );
}

#[test]
fn with_no_contexts_a_slow_layer_is_named_unless_its_own_time_grows() {
    let names_layer_3 = |slowdown| {
        let folder = planted(&[("a", Planted { slowdown, ranks: 1, ..Planted::default() })]);
        let file = folder.path().join("a/prefill-r0-p1.jsonl");
        let text = std::fs::read_to_string(&file).unwrap();
        let without_shapes = text.replace("tokens\":", "things\":");
        std::fs::write(file, without_shapes).unwrap();
        finding(&run(folder.path(), "report a --json").json(), "slow_layer").starts_with("Layer 3 is slow")
    };
    assert!(names_layer_3(|phase, _, layer, step, _| match (phase, layer) {
        ("mlp", 3) => 50.0,
        ("mlp", _) if step > 60 => 0.7,
        _ => 1.0,
    }));
    assert!(!names_layer_3(|phase, _, layer, step, _| match (phase, layer) {
        ("mlp", 3) => 50.0 + step as f64,
        _ => 1.0,
    }));
}

#[test]
fn a_chunk_is_slow_for_its_shape_and_not_for_being_long() {
    let slowdown =
        |phase: &str, rank, _, step, _| if (phase, rank, step) == ("mlp", 1, 2) { 2.0 } else { 1.0 };
    let report = report(Planted { slowdown, ..Planted::default() });
    let [slow] = &report["slow_chunks"].as_array().unwrap()[..] else { panic!("{}", report["slow_chunks"]) };
    assert_eq!(json!([slow["step"], slow["phase"], slow["rank"]]), json!([2, "mlp", 1]));
    assert_near(&slow["excess_ms"], Planted::MLP_MS, 0.15);
    assert!(slow["ms"].as_f64() < of_phase(&report["phases"], "chunk.total")["p95_ms"].as_f64());
}

#[test]
fn a_phase_is_launch_bound_only_if_the_gpu_had_no_backlog() {
    let on_gpu = |phase, event, wall_ms, cuda_ms: f64, lag_ms: u64| {
        with(
            span(phase, 0, event, None, 100 * event, wall_ms),
            json!({"cuda_ms": cuda_ms, "cuda_start_ns": (100 * event + lag_ms) * 1_000_000}),
        )
    };
    let rows = vec![
        on_gpu("starved", 0, 10, 10.1, 0),
        on_gpu("busy", 1, 1, 30.0, 0),
        on_gpu("synchronizes", 2, 40, 10.0, 30),
    ];
    let report = run(folder(&[text(&whole(0, rows))]).path(), "report . --json").json();
    assert_eq!(
        report["launch_bound"],
        json!([{"phase": "starved", "count": 1, "percent": 100.0, "self_ms": 10.1}])
    );
    assert!(finding(&report, "launch_bound").contains("cannot launch starved"));
}

#[test]
fn the_planners_splits_and_worst_overflow_are_counted() {
    let plan = |keys: u64, split| json!({"phase": "indexer.plan", "compressed_key_rows": keys, "workspace_rows": 100, "workspace_exceeded": keys > 100, "workspace_group_split": split});
    let report = run(
        folder(&[text(&whole(0, vec![plan(50, true), plan(170, false), plan(120, false)]))]).path(),
        "report . --json",
    )
    .json();
    let expected = json!({"pieces": 3, "workspace_exceeded": 2, "workspace_group_split": 1, "query_subchunked": 0, "worst_overflow": [170, 100]});
    assert_eq!(report["plans"], expected);
}

#[test]
fn a_large_job_reads_well() {
    let slowdown =
        |phase: &str, rank, layer, _, _| if phase == "mlp" && (rank == 1 || layer == 7) { 3.0 } else { 1.0 };
    let folder = planted(&[(
        "a",
        Planted {
            ranks: 4,
            layers: 20,
            chunks: 40,
            spikes: 0.05,
            slowdown,
            on_gpu: true,
            ..Planted::default()
        },
    )]);
    insta::assert_snapshot!(screen(folder.path(), "report a"));
    for (by, tables, title) in
        [("layer", 20, ") in layer "), ("rank", 4, ") in rank "), ("prefix", 4, ") at prefixes of ")]
    {
        assert_eq!(screen(folder.path(), &format!("report a --by {by}")).matches(title).count(), tables);
    }
}
