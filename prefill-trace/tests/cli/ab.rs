use serde_json::json;

use crate::{Ran, run_with};

/// Compares a shell script, in which `$n` counts the runs from 0 and `$on` is 1 or 0.
fn ab(options: &str, script: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let prelude = "n=$(cat count 2>/dev/null || echo 0); echo $((n + 1)) > count; on=${PREFILL_TRACE:-0}";
    std::fs::write(folder.path().join("engine.sh"), format!("{prelude}\n{script}")).unwrap();
    run_with(
        folder.path(),
        &format!("ab {options} -- sh engine.sh"),
        &[("PATH", "/usr/bin:/bin"), ("PREFILL_TRACE", "1")],
    )
}

#[test]
fn a_planted_overhead_is_recovered_with_its_interval() {
    // Off costs 100. On costs 8, 10 and 12 more, after a warm-up that costs 6 more.
    let ran = ab(
        "--json --repeats 3 --metric took.([0-9]+)",
        "echo same; echo took $((100 + on * (6 + n / 2 * 2)))",
    );
    let found = ran.json();
    // Student's t for two degrees of freedom is 4.303, and the standard error is 2 / sqrt(3).
    for (key, expected) in [("estimate", 10.0), ("low", 5.032), ("high", 14.968)] {
        assert!((found["overhead_percent"][key].as_f64().unwrap() - expected).abs() < 0.001, "{found:#}");
    }
    assert_eq!(found["on"], json!({"mean": 110.0, "median": 110.0, "p95": 111.8}));
    assert_eq!(
        (ran.code, &found["outputs_identical"], &found["noise_exceeds_effect"]),
        (0, &json!(true), &json!(false))
    );
    assert!(found["provenance"]["cpu_count"].is_u64() && ran.stderr.contains("[8/8]"));
}

#[test]
fn the_order_alternates_from_the_seed() {
    for (seed, expected) in [(0, "off on on off off on"), (1, "on off off on on off")] {
        let found = ab(&format!("--json --repeats 2 --seed {seed}"), "").json();
        let arms: Vec<_> =
            found["runs"].as_array().unwrap().iter().map(|run| run["arm"].as_str().unwrap()).collect();
        assert_eq!(arms.join(" "), expected);
    }
}

#[test]
fn it_tells_differing_output_from_non_determinism_and_noise_from_effect() {
    for (options, script, code, message) in [
        ("--repeats 2", "echo $on", 1, "DIFFERS"),
        ("--repeats 2", "echo $n", 0, "non-deterministic"),
        ("--repeats 2", "", 0, "not the cost of a complete trace"),
        ("--repeats 2 --metric t([0-9]+)", "echo t$((100 + n)) >&2", 0, "noise is larger than the effect"),
        ("--repeats 2 --metric t([0-9]+)", "", 2, "correct --metric"),
        (
            "--repeats 2",
            "echo broken >&2; exit $on",
            2,
            "with tracing on: the command exited with 1:\nbroken",
        ),
        ("--repeats 1", "", 2, "--repeats"),
    ] {
        let ran = ab(options, script);
        assert!(
            ran.code == code && format!("{}{}", ran.stdout, ran.stderr).contains(message),
            "{}{}",
            ran.stdout,
            ran.stderr
        );
    }
}
