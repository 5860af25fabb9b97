use crate::{run, run_with};

#[test]
fn the_demo_reports_on_a_complete_trace_whatever_was_there_before() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let ran = run_with(folder.path(), "demo --tokens 64 --out traces", &[("PREFILL_TRACE_RANK", "5")]);
        assert!(ran.code == 0 && ran.stdout.contains("2 ranks, 16 chunks"), "{}{}", ran.stdout, ran.stderr);
        assert!(ran.stdout.contains("\n indexer.mqa "));
    }
    assert_eq!(run(folder.path(), "check traces --run 2").code, 0);
    assert!(run(folder.path(), "demo --out /dev/null/x").stderr.contains("choose another folder with --out"));
}

#[test]
fn its_late_prompt_waits_behind_the_other_two() {
    let folder = tempfile::tempdir().unwrap();
    assert!(run(folder.path(), "demo --tokens 512 --out .").stdout.contains("queueing, behind"));
    let late = &run(folder.path(), "requests . --json --request late-prompt").json()["requests"][0];
    let in_its_way = late["waited_behind"].as_array().unwrap().iter().map(|other| &other["prompt_tokens"]);
    assert_eq!(Vec::from_iter(in_its_way), [512, 170]);
}

#[test]
fn a_rank_that_is_really_slowed_is_named_with_its_phase() {
    for rank in [0, 1] {
        let folder = tempfile::tempdir().unwrap();
        let shown = run(folder.path(), &format!("demo --tokens 128 --slow-rank {rank} --out .")).stdout;
        assert!(
            shown.contains(&format!("Rank {rank} is late")) && shown.contains("as long in mlp"),
            "{shown}"
        );
        assert_eq!(run(folder.path(), "report . --json").json()["stragglers"][0]["rank"], rank);
    }
}

#[test]
fn it_has_a_version_and_completions() {
    assert_eq!(
        run("/".as_ref(), "--version").stdout,
        concat!("prefill-trace ", env!("CARGO_PKG_VERSION"), "\n")
    );
    assert!(run("/".as_ref(), "completions zsh").stdout.contains("--stall-after"));
}
