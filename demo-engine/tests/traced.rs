use std::process::Command;

use testkit::Trace;

fn run(keys: &str, switch: &str) -> (Vec<u8>, Trace) {
    let folder = tempfile::tempdir().unwrap();
    let mut engine = Command::new(env!("CARGO_BIN_EXE_demo-engine"));
    engine.args(["--keys", keys, "--tokens", "128"]).env_clear();
    let output =
        engine.env("PREFILL_TRACE", switch).env("PREFILL_TRACE_DIR", folder.path()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    (output.stdout, Trace::read(folder.path()))
}

#[test]
fn tracing_changes_no_output_byte_and_sees_every_kind_of_plan() {
    let digests = ["fp8", "fp4"].map(|keys| {
        let (untraced, nothing) = run(keys, "0");
        let (traced, trace) = run(keys, "1");
        assert_eq!(traced, untraced);
        assert_eq!((nothing.files.len(), trace.files.len(), trace.accounts().1), (0, 2, 0));
        for flag in ["workspace_exceeded", "workspace_group_split", "query_subchunked"] {
            let values = trace.column("indexer.plan", flag);
            assert!(
                [true, false].iter().all(|&value| values.as_array().unwrap().contains(&value.into())),
                "{flag}"
            );
        }
        let members = trace.column("chunk.begin", "members");
        let (first_rank, second_rank) = members.as_array().unwrap().split_at(16);
        assert_eq!(first_rank, second_rank);
        assert!(!trace.text.contains("-prompt"));
        traced
    });
    assert_ne!(digests[0], digests[1]);
}
