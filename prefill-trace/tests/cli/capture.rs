//! What the reader makes of captured chunks, and the jobs that `capture` refuses. Captures themselves are tested
//! from Python.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{Process, Running, Trace, eventually, trace_dir};
use trace_runtime::{Member, chunk};

use crate::job::{Rank, jitter};
use crate::traces::text;
use crate::{run, screen};

/// One long prompt on two ranks. Rank 1 is profiled in steps 20 to 22, and takes a second to save each.
fn job(folder: &Path, is_slowed: bool, is_marked: bool) {
    for number in 0..2 {
        let mut rank = Rank::new(number, json!({}));
        for step in 0..60 {
            let slowed_ms = if is_slowed && (20..23).contains(&step) { 200.0 } else { 0.0 };
            let saving_ms = if is_slowed && (21..24).contains(&step) { 1000.0 } else { 0.0 };
            let [own_ms, wait_ms] = [[0.0, slowed_ms + saving_ms], [slowed_ms, 0.0]][number];
            rank.now_ms += [0.0, saving_ms][number];
            let work = [("moe", 20.0 * jitter(step) + own_ms), ("collective.all_reduce", 1.0 + wait_ms)];
            rank.chunk(0, step * 2048, 2048, &work);
        }
        rank.write(folder);
    }
    let file = folder.join("prefill-r1-p1.jsonl");
    let lines = std::fs::read_to_string(&file).unwrap();
    let mut rows: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for row in rows.iter_mut().filter(|row| is_marked && row["phase"] == "chunk.begin") {
        match row["step"].as_u64().unwrap() {
            20..23 => row["pt_capture"] = "profiled".into(),
            23 => row["pt_capture"] = "delayed".into(),
            _ => {}
        }
    }
    std::fs::write(file, text(&rows)).unwrap();
}

#[test]
fn captured_chunks_and_the_wait_after_them_are_no_cause_and_are_said_to_be_left_out() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    job(&folder.join("plain"), false, false);
    job(&folder.join("unmarked"), true, false);
    job(&folder.join("marked"), true, true);
    let ask = |arguments: &str| run(folder, &format!("{arguments} --json")).json();

    let unmarked = ask("report unmarked");
    assert!(unmarked["causes"].as_array().unwrap().iter().any(|cause| cause["cause"] == "between_chunks"));
    let report = ask("report marked");
    assert_eq!(json!([report["causes"], report["slow_chunks"], report["chunks"]]), json!([[], [], 60]));
    assert_eq!(report["stragglers"], ask("report plain")["stragglers"]);
    assert!(
        screen(folder, "report marked")
            .contains("rank 1: a kernel capture profiled 3 chunk(s) and held up 1")
    );

    let fit = ask("fit marked");
    assert_eq!(json!([fit["chunks"], fit["captured_chunks"], fit["left_out_chunks"]]), json!([56, 4, 0]));
    assert!(
        screen(folder, "fit marked")
            .replace('\n', " ")
            .contains("Left out 4 chunks that a kernel capture slowed")
    );
    assert_eq!(run(folder, "export marked --format jsonl -o flat.jsonl").code, 0);
    assert_eq!(ask("fit flat.jsonl")["captured_chunks"], 4);

    assert_eq!(run(folder, "diff plain unmarked --fail-over 5").code, 1);
    assert_eq!(run(folder, "diff plain marked --fail-over 5").code, 0);
    let diff = ask("diff plain marked");
    assert_eq!(
        json!([diff["causes"], diff["captured_chunks"], diff["workload"]["reason"]]),
        json!([[], 4, "captured"])
    );
    assert!(
        screen(folder, "diff plain marked")
            .replace('\n', " ")
            .contains("Left out 4 that a kernel capture slowed")
    );
}

#[test]
fn a_rust_engine_and_a_job_that_has_ended_are_refused_at_once() {
    let mut job = Running::start(1, Process::traced, |_| {
        drop(chunk([Member::prefill("A", 0, 8)]));
        eventually(|| trace_dir().join("end").exists());
    });
    let folder = job.folder.path().to_owned();
    let refusal = || {
        let ran = run(&folder, "capture .");
        assert!(ran.code == 2 && !folder.join("CAPTURE").exists(), "{}", ran.stdout);
        ran.stderr
    };
    eventually(|| Trace::read(&folder).count("chunk.total") == 1);
    assert!(refusal().contains("profile a Rust engine with"));
    std::fs::write(folder.join("end"), "").unwrap();
    assert!(job.ranks[0].wait().unwrap().success());
    assert!(refusal().contains("has ended"));
}
