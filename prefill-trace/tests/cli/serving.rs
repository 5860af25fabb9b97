//! What the reader makes of a server's trace: rotated, sampled, paused and flooded.

use std::time::Duration;

use serde_json::json;
use testkit::{Process, Running, Trace, eventually, trace_dir};
use trace_runtime::{Member, chunk, flush, span};

use crate::{of_phase, run};

fn serving() -> Process {
    Process::traced().env("PREFILL_TRACE_MODE", "serve")
}

fn finish(job: &mut Running) {
    job.ranks.iter_mut().for_each(|rank| assert!(rank.wait().unwrap().success()));
}

#[test]
fn expired_segments_and_unsampled_chunks_are_reported_and_are_not_loss() {
    let process = || serving().env("PREFILL_TRACE_MAX_BYTES", "128K").env("PREFILL_TRACE_SAMPLE", "0.5");
    let mut job = Running::start(2, process, |rank| {
        for number in 0..400 {
            let _chunk = chunk([Member::prefill("A", number * 8, 8)]);
            // The ranks' rows differ in size, so they keep different chunks.
            (0..30).for_each(|_| drop(span!("s", padding = "x".repeat(rank as usize * 100))));
            assert!(flush(Duration::from_secs(60)));
        }
    });
    finish(&mut job);
    let folder = job.folder.path();
    let trace = Trace::read(job.folder.path());
    let report = run(folder, "report . --json").json();
    assert_eq!(
        (&report["problems"], &of_phase(&report["phases"], "s")["count"]),
        (&json!([]), &json!(trace.count("s")))
    );
    assert!(
        ["every rank: sampled 50%", "rank 1: ", "expired"]
            .iter()
            .all(|part| report["omissions"].to_string().contains(part))
    );

    // A shell's `cat *` puts segments in any order.
    let backwards: String =
        trace.files.iter().rev().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    std::fs::write(folder.join("all.txt"), backwards).unwrap();
    assert_eq!(run(folder, "report all.txt").stdout, run(folder, "report .").stdout);
    for file in &trace.files {
        assert_eq!(run(folder, &format!("report {}", file.display())).code, 0);
    }
    let middle = trace
        .all("trace.open")
        .iter()
        .filter(|open| open["rank"] == 0)
        .filter_map(|open| open["segment"].as_u64())
        .max()
        .unwrap()
        - 2;
    std::fs::remove_file(folder.join(format!("prefill-r0-p{}.{middle}.jsonl", job.ranks[0].id()))).unwrap();
    assert!(run(folder, "check .").stdout.contains(&format!("rank 0 lacks segment {middle}")));
}

#[test]
fn ranks_that_notice_a_pause_at_different_chunks_do_not_disagree() {
    let mut job = Running::start(2, serving, |rank| {
        let await_row =
            |phase| eventually(|| Trace::read(&trace_dir()).all(phase).iter().any(|row| row["rank"] == rank));
        for step in 0..20 {
            drop((chunk([Member::prefill("A", step * 8, 8)]), span!("s")));
            match step.checked_sub(3 * rank as usize) {
                Some(4) => await_row("trace.pause"),
                Some(9) => {
                    drop(std::fs::File::create(trace_dir().join(format!("ready{rank}"))));
                    await_row("trace.resume");
                }
                _ => {}
            }
        }
    });
    let folder = job.folder.path().to_owned();
    eventually(|| Trace::read(&folder).count("s") == 5 + 8);
    assert_eq!(run(&folder, "pause .").code, 0);
    eventually(|| folder.join("ready0").exists() && folder.join("ready1").exists());
    assert_eq!(run(&folder, "watch . --once --json").json()["ranks"][1]["paused"], true);
    assert_eq!(run(&folder, "resume .").code, 0);
    finish(&mut job);
    let check = run(&folder, "check .");
    assert!(
        check.code == 0 && check.stdout.contains("every rank: paused 1 time(s), which left out 5 chunk(s)"),
        "{}",
        check.stdout
    );
    assert_eq!(run(&folder, "pause nowhere").code, 2);
}

#[test]
fn a_floods_losses_are_shown_by_every_command_and_add_up() {
    let mut job = Running::start(
        1,
        || serving().env("PREFILL_TRACE_LIMIT", "16"),
        |_| {
            let work = || {
                (0..500).for_each(|number| {
                    drop((
                        chunk([Member::prefill("A", number, 8)]),
                        Vec::from_iter((0..19).map(|_| span!("s"))),
                    ))
                })
            };
            std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
        },
    );
    finish(&mut job);
    let report = run(job.folder.path(), "report . --json").json();
    let status = run(job.folder.path(), "watch . --once --json").json();
    let written: u64 =
        report["phases"].as_array().unwrap().iter().map(|phase| phase["count"].as_u64().unwrap()).sum();
    assert_eq!(
        report["problems"],
        json!([format!("rank 0 has a gap: {} span(s) lost (queue_full)", 80_000 - written)])
    );
    assert_eq!(
        json!([status["ranks"][0]["state"], status["ranks"][0]["lost"]]),
        json!(["closed", 80_000 - written])
    );
}
