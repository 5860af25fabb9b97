use crate::{run, run_with};

#[test]
fn the_demo_reports_on_a_complete_trace_whatever_was_there_before() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let ran = run_with(folder.path(), "demo --tokens 64 --out traces", &[("PREFILL_TRACE_RANK", "5")]);
        assert!(ran.code == 0 && ran.stdout.contains("2 ranks, 16 chunks"), "{}{}", ran.stdout, ran.stderr);
        assert_eq!(ran.stdout.matches("indexer.mqa").count(), 2);
    }
    assert_eq!(run(folder.path(), "check traces --run 2").code, 0);
    assert!(run(folder.path(), "demo --out /dev/null/x").stderr.contains("choose another folder with --out"));
}
