//! A trace that memory cannot hold is read in portions or refused, and never ends the process.

use std::fmt::Write;
use std::process::Command;

use tempfile::TempDir;

use crate::service::Service;
use crate::traces::folder;
use crate::{Ran, run_with};

/// Its chunks and spans begin a second apart, from 2027-01-15T08:00:00Z on.
const OPEN: &str = r#"{"phase":"trace.open","rank":0,"unix_ns":1800000000000000000,"host_start_ns":0}"#;
const FIRST_MINUTE: &str = "2027-01-15T08:01:00Z";

/// Held whole, it takes about 150 MiB.
fn many_chunks() -> TempDir {
    let mut text = format!("{OPEN}\n");
    for step in 0..100_000u64 {
        let keys = format!(r#""rank":0,"step":{step},"host_start_ns":{}"#, step * 1_000_000_000 + 1);
        let member = format!(r#"{{"request":"r{step}","new_tokens":{}}}"#, 100 + step % 50);
        writeln!(text, r#"{{"phase":"chunk.begin",{keys},"members":[{member}]}}"#).unwrap();
        writeln!(text, r#"{{"phase":"chunk.total",{keys},"wall_ms":2.5}}"#).unwrap();
        writeln!(text, r#"{{"phase":"chunk.end",{keys},"spans":1}}"#).unwrap();
    }
    folder(&[text + r#"{"phase":"trace.close","rank":0,"written":100000,"lost":0}"#])
}

/// No answer can do with a part of these in memory, since any may hold the others.
fn many_spans_outside_chunks() -> TempDir {
    let mut text = format!("{OPEN}\n");
    for second in 0..600_000u64 {
        let start_ns = second * 1_000_000_000 + 1;
        writeln!(text, r#"{{"phase":"a","rank":0,"host_start_ns":{start_ns},"wall_ms":1.5}}"#).unwrap();
    }
    folder(&[text])
}

fn run_under(limit: &str, folder: &TempDir, arguments: &str) -> Ran {
    let script = format!(r#"ulimit {limit} && exec "$0" {arguments}"#);
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", &script, env!("CARGO_BIN_EXE_prefill-trace")])
        .current_dir(folder)
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().expect(&stderr), stdout, stderr }
}

#[track_caller]
fn assert_refused(ran: Ran, cause: &str) {
    assert!(ran.code == 2 && ran.stderr.contains(cause) && ran.stderr.contains("--since"), "{}", ran.stderr);
}

#[test]
fn a_report_fits_where_a_whole_trace_does_not_and_says_how() {
    let folder = many_chunks();
    let limit = "-d 110000";
    assert_refused(run_under(limit, &folder, "fit ."), "too large for memory (ulimit -d");
    assert_eq!(run_under(limit, &folder, &format!("fit . --until {FIRST_MINUTE}")).code, 0);
    let report = run_under(limit, &folder, "report . --json").json();
    assert!(report["chunks"] == 100_000 && report["complete"] == true, "{}", report["problems"]);
    assert!(report["omissions"][0].as_str().unwrap().contains("portions"));
    assert_refused(run_with(folder.path(), "check .", &[("TMPDIR", "/no/such")]), "set TMPDIR");
}

#[test]
fn too_little_address_space_is_a_refusal_and_in_the_service_costs_one_request() {
    let folder = many_spans_outside_chunks();
    assert_refused(run_under("-v 180000", &folder, "report ."), "too large for memory (ulimit -v");

    let service = Service::start(folder.path(), ".");
    let first_minute =
        || service.get(&format!("/v1/report?until={FIRST_MINUTE}")).json()["phases"][0]["count"].clone();
    assert_eq!(first_minute(), 61);
    let pid = service.process.id();
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let data = status.lines().find_map(|line| line.strip_prefix("VmData:")?.trim().strip_suffix(" kB"));
    let bytes = (data.unwrap().parse::<u64>().unwrap() << 10) + (80 << 20);
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    assert_eq!(unsafe { libc::prlimit(pid as i32, libc::RLIMIT_DATA, &limit, std::ptr::null_mut()) }, 0);
    for _ in 0..2 {
        service.get("/v1/report").assert_error(503, "--since");
        assert_eq!(first_minute(), 61);
    }
}
