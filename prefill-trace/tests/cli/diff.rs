use serde_json::Value;
use testkit::Planted;

use crate::traces::*;
use crate::{assert_near, of_phase, run, screen};

fn against(new: Planted) -> tempfile::TempDir {
    planted(&[
        ("base", Planted { spikes: 0.02, ..Planted::default() }),
        ("new", Planted { seed: 2, spikes: 0.02, ..new }),
    ])
}

fn verdict(diff: &Value, phase: &str) -> String {
    of_phase(&diff["phases"], phase)["verdict"].as_str().unwrap().into()
}

#[test]
fn a_planted_regression_is_recovered_and_gates() {
    let folder = against(Planted {
        slowdown: |phase, _, _, _, _| if phase == "mlp" { 1.2 } else { 1.0 },
        ..Planted::default()
    });
    let diff = run(folder.path(), "diff base new --json").json();
    assert_near(&of_phase(&diff["phases"], "mlp")["delta_percent"], 20.0, 0.05);
    assert_near(&of_phase(&diff["phases"], "mlp")["share_of_change_percent"], 100.0, 0.1);
    assert_eq!(
        ["mlp", "chunk.total", "indexer"].map(|phase| verdict(&diff, phase)),
        ["slower", "slower", "same"]
    );
    for (arguments, code) in [
        ("base new --fail-over 10%", 1),
        ("base new --fail-over 30", 0),
        ("new base --fail-over 0", 0),
        ("base new --fail-over 10 --phase indexer", 0),
    ] {
        assert_eq!(run(folder.path(), &format!("diff {arguments}")).code, code, "{arguments}");
    }
    assert_eq!(verdict(&run(folder.path(), "diff new base --json").json(), "mlp"), "faster");
    insta::assert_snapshot!(screen(folder.path(), "diff base new"));
}

#[test]
fn a_different_mix_of_prompts_is_no_regression() {
    let folder = against(Planted { prompt_tokens: 400_000, chunks: 300, ..Planted::default() });
    let diff = run(folder.path(), "diff base new --json --fail-over 0");
    assert!(diff.code == 0 && (50..120).contains(&diff.json()["matched_chunks"].as_u64().unwrap()));
    assert!(diff.json()["phases"].as_array().unwrap().iter().all(|change| change["verdict"] == "same"));
}

#[test]
fn a_change_at_long_context_alone_is_not_taken_for_spikes() {
    let slowdown =
        |phase: &str, _, _, _, prefix| if phase == "indexer" && prefix > 72_000 { 2.0 } else { 1.0 };
    let folder = planted(&[
        ("base", Planted { chunks: 600, ..Planted::default() }),
        ("new", Planted { seed: 2, chunks: 600, slowdown, ..Planted::default() }),
    ]);
    assert_eq!(verdict(&run(folder.path(), "diff base new --json").json(), "indexer"), "slower");
}

#[test]
fn a_gate_that_can_compare_nothing_does_not_pass() {
    for unlike in
        [Planted { prompt_tokens: 16, ..Planted::default() }, Planted { on_gpu: true, ..Planted::default() }]
    {
        let folder = against(unlike);
        assert!(screen(folder.path(), "diff base new").contains("too few to judge"));
        assert_eq!(run(folder.path(), "diff base new --fail-over 5").code, 2);
    }
}

#[test]
fn repeated_runs_tell_a_slower_machine_from_a_slower_phase() {
    type Slowdown = fn(&str, usize, u64, u64, u64) -> f64;
    let machines: [Slowdown; 5] = [
        |_, _, _, _, _| 1.1,
        |_, _, _, _, _| 0.92,
        |_, _, _, _, _| 1.05,
        |_, _, _, _, _| 0.97,
        |_, _, _, _, _| 1.0,
    ];
    let folder = planted(&[]);
    let mut arguments = String::new();
    for (slowdown, seed) in machines.into_iter().zip(0..) {
        let base = Planted { seed, chunks: 60, slowdown, ..Planted::default() };
        let new = Planted {
            seed: seed + 10,
            slowdown: |phase, _, _, _, _| if phase == "mlp" { 2.0 } else { 1.0 },
            ..base
        };
        base.write(&folder.path().join(format!("b{seed}")));
        new.write(&folder.path().join(format!("n{seed}")));
        arguments += &format!(" b{seed} n{seed}");
    }
    assert_eq!(verdict(&run(folder.path(), "diff --json b0 n0").json(), "indexer"), "faster");
    let diff = run(folder.path(), &format!("diff --json{arguments}")).json();
    assert_eq!(["indexer", "mlp"].map(|phase| verdict(&diff, phase)), ["same", "slower"]);
    assert_near(&of_phase(&diff["phases"], "mlp")["delta_percent"], 100.0, 0.05);
    assert!(run(folder.path(), "diff b0 n0 b1").stderr.contains("in pairs"));
}
