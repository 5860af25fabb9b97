use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{run, run_with};

const ITSELF: &str = env!("CARGO_BIN_EXE_prefill-trace");

#[test]
fn each_run_gets_its_own_folder_and_ends_with_a_report_on_stderr() {
    let folder = TempDir::new().unwrap();
    let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs/launch/demo-trace.env");
    std::fs::write(folder.path().join("a.env"), format!("source '{demo}'")).unwrap();
    std::os::unix::fs::symlink(ITSELF, folder.path().join("engine")).unwrap();
    let start = |options: &str, switch| {
        run_with(
            folder.path(),
            &format!("run --env-file a.env {options}-- ./engine demo-engine --tokens 64"),
            &[("PREFILL_TRACE", switch)],
        )
    };
    let untraced = start("", "0");
    assert!(!folder.path().join("prefill-traces").exists());
    for options in ["", "", "--out told ", "--out told "] {
        let ran = start(options, "1");
        assert!(
            ran.stdout == untraced.stdout && ran.stderr.contains("Run demo: 2 ranks, 16 chunks"),
            "{}",
            ran.stderr
        );
    }
    assert_eq!(
        ["prefill-traces", "told"].map(|dir| folder.path().join(dir).read_dir().unwrap().count()),
        [2, 4]
    );
}

#[test]
fn stdin_stdout_signals_and_the_exit_status_pass_through() {
    let folder = TempDir::new().unwrap();
    for (trap, status) in [("trap 'exit 7' TERM", 7), (":", 128 + 15)] {
        let script =
            format!("{trap}; read line; echo \"$line $PREFILL_TRACE\"; while :; do sleep 0.02; done");
        let mut command = Command::new(ITSELF);
        command.args(["run", "--", "sh", "-c", &script]).current_dir(folder.path());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "hello").unwrap();
        assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "hello 1");
        assert_eq!(unsafe { libc::kill(child.id() as i32, libc::SIGTERM) }, 0);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        assert!(String::from_utf8_lossy(&output.stderr).contains("nothing was recorded"));
    }
    assert!(run(folder.path(), "run -- no-such-program").stderr.contains("cannot start no-such-program"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
