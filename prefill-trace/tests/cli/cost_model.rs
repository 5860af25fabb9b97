//! Costs that one straight formula does not describe.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::job::{Rank, jitter, pipeline};
use crate::{assert_near, of_phase, run, screen};

type Costs = Vec<(&'static str, f64)>;

/// Prompts of so many chunks of 4,096 tokens, each followed by a short turn. `costs` gets the step, prefix and new tokens.
fn prompts(lengths: &[u64], has_turns: bool, costs: impl Fn(u64, f64, f64) -> Costs) -> TempDir {
    let mut rank = Rank::alone();
    let mut step = 0;
    for (number, &chunks) in lengths.iter().enumerate() {
        let turn = has_turns.then_some((1000 + number, chunks * 4096, 256));
        for (request, prefix, new) in (0..chunks).map(|chunk| (number, chunk * 4096, 4096)).chain(turn) {
            let work = costs(step, prefix as f64, new as f64).into_iter().zip(0..);
            let work: Costs =
                work.map(|((phase, ms), place)| (phase, ms * jitter(7 * step + place))).collect();
            rank.chunk(request, prefix, new, &work);
            step += 1;
        }
    }
    let folder = TempDir::new().unwrap();
    rank.write(folder.path());
    folder
}

fn answer(folder: &TempDir, command: &str) -> Value {
    run(folder.path(), &format!("{command} . --json")).json()
}

#[track_caller]
fn assert_healthy(folder: &TempDir) {
    let report = answer(folder, "report");
    assert_eq!(json!([report["causes"], report["slow_chunks"]]), json!([[], []]));
}

/// Its parts must add up to it.
#[track_caller]
fn assert_predicts(folder: &TempDir, chunks: u64, expected_ms: f64) -> Value {
    let fit = answer(folder, &format!("fit --predict {}", chunks * 4096));
    let prediction = &fit["prediction"];
    assert_near(&prediction["total_ms"], expected_ms, 0.03);
    let parts = prediction["phases"].as_array().unwrap().iter().map(|part| part["self_ms"].as_f64().unwrap());
    assert_near(&prediction["total_ms"], parts.sum(), 1e-9);
    fit
}

fn true_ms(chunks: u64, costs: impl Fn(u64, f64, f64) -> Costs) -> f64 {
    (0..chunks).flat_map(|chunk| costs(0, chunk as f64 * 4096.0, 4096.0)).map(|(_, ms)| ms).sum()
}

const LENGTHS: [u64; 8] = [30, 7, 22, 36, 3, 15, 28, 11];

#[test]
fn a_cost_of_the_prefix_alone_makes_no_short_turn_slow() {
    let costs = |_, prefix: f64, new: f64| {
        vec![("gather", 0.1 + prefix * 4e-4), ("mqa", 0.1 + prefix * new * 1e-7), ("mlp", 20.0 + new / 200.0)]
    };
    let folder = prompts(&LENGTHS, true, costs);
    assert_healthy(&folder);
    let fit = assert_predicts(&folder, 100, true_ms(100, costs));
    assert_near(&of_phase(&fit["phases"], "gather")["ms_per_100k_prefix"], 40.0, 0.02);
}

#[test]
fn each_side_of_a_knee_has_its_own_model() {
    let costs = |_, prefix: f64, _| {
        vec![("attention", 10.0 + prefix * 1e-4 + (prefix - 65_536.0).max(0.0) * 1e-3), ("mlp", 20.0)]
    };
    let folder = prompts(&LENGTHS, false, costs);
    assert_healthy(&folder);
    let fit = assert_predicts(&folder, 80, true_ms(80, costs));
    assert_eq!(json!([fit["limits"][0]["limit"], fit["limits"][0]["axis"]]), json!(["knee", "context"]));
    assert_near(&fit["limits"][0]["tokens"], 65_536.0, 0.15);
    assert!(screen(folder.path(), "fit .").contains("changes its course"));
}

#[test]
fn graph_and_eager_chunks_do_not_share_a_model() {
    let costs = |_, prefix: f64, new: f64| match new {
        ..1000.0 => vec![("graph.replay", 2.0)],
        _ => vec![("attention", 30.0 + prefix * 2e-4), ("mlp", 20.0)],
    };
    let folder = prompts(&LENGTHS, true, costs);
    assert_healthy(&folder);
    let fit = assert_predicts(&folder, 60, true_ms(60, costs));
    assert_eq!(fit["limits"][0]["limit"], "paths");
    assert!(
        fit["prediction"]["phases"].as_array().unwrap().iter().all(|part| part["phase"] != "graph.replay")
    );
}

#[test]
fn heat_is_drift_and_in_one_prompt_cannot_be_told_from_the_prefix() {
    let costs = |step: u64, _, _| {
        [("attention", 20.0), ("mlp", 40.0)]
            .map(|(phase, ms)| (phase, ms * (1.0 + step as f64 / 60.0)))
            .into()
    };
    let several = prompts(&[6; 8], false, costs);
    let report = answer(&several, "report");
    assert_eq!(
        json!([report["causes"][0]["cause"], report["limits"][0]["limit"]]),
        json!(["drift", "drift"])
    );
    assert!(report["findings"].as_array().unwrap().iter().all(|finding| finding["kind"] != "growth"));

    let one = prompts(&[48], false, costs);
    let report = answer(&one, "report");
    assert_eq!(
        json!([report["causes"], report["growth"], report["findings"][0]["kind"]]),
        json!([[], [], "cannot_tell"])
    );
    assert_eq!(answer(&one, "fit")["limits"], json!([{"limit": "prefix_follows_time"}]));
}

#[test]
fn a_prompt_is_predicted_through_all_its_pipeline_stages() {
    for (stage_ms, overlaps, expected_ms, overlap) in
        [([30.0; 4], false, 2880.0, 0.0), ([20.0, 20.0, 20.0, 80.0], true, 1980.0, 100.0)]
    {
        let folder = TempDir::new().unwrap();
        pipeline(folder.path(), &stage_ms, overlaps);
        let prediction = &assert_predicts(&folder, 24, expected_ms)["prediction"];
        assert_eq!(json!([prediction["stages"], prediction["stage_overlap_percent"]]), json!([4, overlap]));
    }
}

#[test]
fn short_prefixes_give_no_slope_per_100k() {
    let mut rank = Rank::alone();
    (0..40).for_each(|step| rank.chunk(step as usize, step * 12, 256, &[("attention", 10.0 * jitter(step))]));
    let folder = TempDir::new().unwrap();
    rank.write(folder.path());
    let fit = answer(&folder, "fit --predict 100K");
    assert!(
        fit["prediction"].is_null() && fit["phases"][0]["note"].as_str().unwrap().contains("under 1024"),
        "{fit}"
    );
}

#[test]
fn the_prefix_table_does_not_fall_where_last_chunks_are_small() {
    let mut rank = Rank::alone();
    for (request, (prefix, new)) in
        (0..5).flat_map(|_| [(0, 4096), (4096, 4096), (8192, 4096), (12_288, 200)]).enumerate()
    {
        rank.chunk(
            request / 4,
            prefix,
            new,
            &[("attention", new as f64 * (1.0 + prefix as f64 / 4096.0) / 1000.0)],
        );
    }
    let folder = TempDir::new().unwrap();
    rank.write(folder.path());
    let text = screen(folder.path(), "report .");
    let row = text.lines().rfind(|line| line.trim_start().starts_with("attention")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().skip(1).take(4)), ["1.000", "2.000", "3.000", "4.000"]);
}
