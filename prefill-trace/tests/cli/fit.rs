use serde_json::{Value, json};
use testkit::Planted;

use crate::traces::*;
use crate::{assert_near, of_phase, run, screen};

/// One rank's chunks, of these prefixes, new tokens and decode contexts, at an exact cost.
fn exact(shapes: &[(u64, u64, u64)]) -> tempfile::TempDir {
    let chunk = |(&(prefix, new, decode_context), step): (_, u64)| {
        let ms = 3.0
            + 0.01 * new as f64
            + 1e-7 * (new as f64 * (prefix as f64 + new as f64 / 2.0) + decode_context as f64);
        let members = json!([{"chunk": format!("{step}"), "prefix_tokens": prefix, "new_tokens": new}]);
        let begin = with(begin(step), json!({"members": members, "decode_context_tokens": decode_context}));
        [
            begin,
            with(span("chunk.total", step, step, None, step, 0), json!({"wall_ms": ms})),
            json!({"phase": "chunk.end", "step": step}),
        ]
    };
    folder(&[text(&whole(0, shapes.iter().zip(0..).flat_map(chunk).collect()))])
}

fn total(shapes: &[(u64, u64, u64)]) -> Value {
    run(exact(shapes).path(), "fit . --json --predict 1M").json()["phases"][0].take()
}

#[test]
fn a_planted_slope_is_recovered_despite_spikes_and_predicts_a_longer_prompt() {
    let folder = planted(&[("a", Planted { spikes: 0.1, ..Planted::default() })]);
    let fit = run(folder.path(), "fit a --json --predict 400K").json();
    assert_near(
        &of_phase(&fit["phases"], "indexer")["ms_per_100k_prefix"],
        Planted::INDEXER_MS_PER_100K,
        0.02,
    );
    assert!(of_phase(&fit["phases"], "mlp")["ms_per_100k_prefix"].as_f64().unwrap().abs() < 0.5);
    let prediction = &fit["prediction"];
    let chunks = 400_000.0 / Planted::CHUNK_TOKENS as f64;
    assert_eq!(json!([prediction["extrapolation"], prediction["dominant_phase"]]), json!([true, "indexer"]));
    assert_near(
        &prediction["total_ms"],
        chunks * (2.0 * Planted::INDEXER_MS_PER_100K + Planted::MLP_MS + 3.5),
        0.05,
    );
    insta::assert_snapshot!(screen(folder.path(), "fit a --predict 400K"));
}

#[test]
fn chunk_sizes_and_decodes_are_not_taken_for_prefix() {
    let shapes: Vec<_> =
        (0..21).map(|at| (at * 10_000, 1000 + 100 * at * 8 % 2100, at % 3 * 50_000_000)).collect();
    let fitted = total(&shapes);
    assert_near(&fitted["ms_per_100k_prefix"], 1e-7 * 2000.0 * 1e5, 1e-4);
    assert_eq!(json!([fitted["r2"], fitted["outliers"]]), json!([1.0, 0]));
}

#[test]
fn data_that_cannot_give_a_slope_gives_none_and_says_why() {
    let sizes = |prefix| Vec::from_iter((1..20).map(|at| (prefix, 200 * at, 0)));
    for (shapes, why) in [
        (vec![(5000, 4096, 0); 20], "cannot separate"),
        (sizes(0), "cannot separate"),
        (sizes(50_000), "cannot separate"),
        (vec![(0, 4096, 0), (4096, 4096, 0)], "too few"),
    ] {
        let fitted = total(&shapes);
        assert!(
            fitted["ms_per_100k_prefix"].is_null() && fitted["note"].as_str().unwrap().contains(why),
            "{fitted}"
        );
        assert!(screen(exact(&shapes).path(), "fit . --predict 1M").contains("No prediction"));
    }
}

#[test]
fn damaged_chunks_are_left_out_and_the_problems_come_first() {
    let mut files = Planted::default().files();
    let is_lost = |line: &&str| line.contains("\"mlp\"") && line.contains("\"step\":7,");
    files[1] = files[1]
        .split_inclusive('\n')
        .filter(|line| !is_lost(line) && !line.contains("\"step\":9,"))
        .collect();
    let folder = folder(&files);
    assert_eq!(run(folder.path(), "fit . --json").json()["left_out_chunks"], 2);
    assert_eq!(run(folder.path(), "diff . . --json").json()["matched_chunks"], 118);
    for command in ["fit .", "diff . ."] {
        assert!(screen(folder.path(), command).starts_with("The trace is INCOMPLETE"));
    }
    assert!(run(folder.path(), "export . --format csv -o -").stderr.starts_with("The trace is INCOMPLETE"));
}
