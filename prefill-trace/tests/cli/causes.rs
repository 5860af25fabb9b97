//! What `report` says of simulated jobs. `trace-report/tests/causes.rs` measures how often it is right.

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{CAUSES, Fleet, Planted};

use crate::job::{Rank, jitter};
use crate::traces::planted;
use crate::{run, screen};

fn simulated(seed: u64, ranks: usize, cause: Option<&str>) -> TempDir {
    let folder = TempDir::new().unwrap();
    Fleet::random(seed, ranks, true, cause).unwrap().write(folder.path());
    folder
}

fn causes(folder: &TempDir) -> Value {
    run(folder.path(), "report . --json").json()["causes"].take()
}

#[test]
fn each_cause_is_put_in_words_with_what_to_try() {
    let mut texts = Vec::new();
    for cause in CAUSES {
        let report = run(simulated(1, 4, Some(cause)).path(), "report . --json").json();
        let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["cause"] == cause);
        texts.push(format!("{cause}: {}", finding.expect(cause)["text"].as_str().unwrap()));
    }
    insta::assert_snapshot!(texts.join("\n"));
}

#[test]
fn at_512_ranks_the_findings_are_on_the_first_screen_even_if_every_rank_has_a_problem() {
    let folder = simulated(1, 512, Some("slow_rank"));
    for file in folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, &text[..text.len() - 9]).unwrap();
    }
    let text = screen(folder.path(), "report .");
    let line = text.lines().position(|line| line.contains(" late: ")).unwrap();
    assert!(line < 24 && text.lines().count() < 200, "{text}");
}

#[test]
fn sibling_groups_with_one_name_blame_only_the_late_rank() {
    let folder = TempDir::new().unwrap();
    for number in 0..4 {
        let mut rank = Rank::new(number, json!({}));
        let (own_ms, wait_ms) = [(0.0, 0.0), (0.0, 0.0), (0.0, 15.0), (15.0, 0.0)][number];
        for step in 0..24 {
            rank.now_ms = 100.0 * (step + 1) as f64;
            let work = [("moe", 20.0 * jitter(step) + own_ms), ("collective.all_reduce", 1.0 + wait_ms)];
            rank.chunk(step as usize, 0, 2048, &work);
        }
        rank.write(folder.path());
    }
    let report = run(folder.path(), "report . --json").json();
    assert_eq!(json!([report["causes"][0]["ranks"], report["causes"][1]]), json!([[3], null]));
    assert_eq!(json!([report["stragglers"][0]["rank"], report["stragglers"][1]]), json!([3, null]));
}

#[test]
fn rare_spikes_make_no_rank_and_no_layer_slow() {
    for seed in 0..20 {
        let folder =
            planted(&[(".", Planted { seed, ranks: 4, chunks: 30, spikes: 0.1, ..Planted::default() })]);
        let causes = causes(&folder);
        assert!(causes.as_array().unwrap().iter().all(|cause| cause["cause"] == "slow_chunk"), "{causes}");
    }
}

#[test]
fn twice_the_time_in_one_of_61_layers_is_found() {
    let slowdown = |phase: &str, _, layer, _, _| if (phase, layer) == ("mlp", 7) { 2.0 } else { 1.0 };
    let causes =
        causes(&planted(&[(".", Planted { layers: 61, slowdown, on_gpu: true, ..Planted::default() })]));
    assert_eq!(
        json!([causes[0]["cause"], causes[0]["layer"], causes[0]["phase"], causes[1]]),
        json!(["slow_layer", 7, "mlp", null])
    );
}

#[test]
fn waiting_is_never_the_costliest_phase_and_few_chunks_are_not_called_healthy() {
    let folder = TempDir::new().unwrap();
    let mut rank = Rank::alone();
    (0..3).for_each(|step| rank.chunk(step, 0, 2048, &[("moe", 10.0), ("collective.all_reduce", 30.0)]));
    rank.write(folder.path());
    let findings = &run(folder.path(), "report . --json").json()["findings"];
    assert_eq!(findings[1]["kind"], "cannot_tell");
    assert!(findings[0]["text"].as_str().unwrap().starts_with("moe has the most self time, apart from"));
}
