//! Real processes that hang, die or idle.

use std::io::Read;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::{Process, Running, Trace, eventually, gpu, hang};
use trace_runtime::{Member, Stream, chunk, span};

use crate::{run, screen};

fn states(status: &Value) -> Value {
    status["ranks"].as_array().unwrap().iter().map(|rank| rank["state"].clone()).collect()
}

/// Looks until the ranks are in these states.
fn watch_until(job: &Running, expected: Value) -> Value {
    let mut status = Value::Null;
    eventually(|| {
        let ran = run(job.folder.path(), "watch . --once --json --stall-after 1");
        status = if ran.code == 0 { ran.json() } else { json!({"ranks": []}) };
        states(&status) == expected
    });
    status
}

fn one_line(job: &Running, arguments: &str) -> String {
    screen(job.folder.path(), arguments).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Three whole chunks, and then `last` in layer 2 of the fourth.
fn prefill(stream: Option<Stream>, last: impl Fn()) {
    for step in 0..4 {
        let _chunk = chunk!([Member::prefill("A", step * 4096, 4096)], stream = stream);
        // On a busy machine the ring may come too late for the first spans.
        assert!(step > 0 || trace_runtime::flush(Duration::from_secs(60)));
        for layer in 0..3 {
            let _layer = span!("layer", layer);
            if (step, layer) == (3, 2) { last() } else { drop(span!("moe")) }
        }
    }
}

/// Blocks on a socket, as a rank does whose peer never sends.
fn all_reduce() {
    let _span = span!("collective.all_reduce", group = "tp");
    let (mut ours, _theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    ours.read_exact(&mut [0]).unwrap();
}

fn hang_in_moe() {
    let _span = span!("moe");
    hang()
}

#[test]
fn a_rank_hung_before_an_all_reduce_is_named_and_then_found_dead_in_the_same_place() {
    let mut job = Running::start(3, Process::traced, |rank| {
        prefill(None, if rank == 1 { hang_in_moe } else { all_reduce })
    });
    let status = watch_until(&job, json!(["stalled", "stalled", "stalled"]));
    assert_eq!(json!([status["suspect_ranks"], status["waiting_ranks"]]), json!([[1], [0, 2]]));
    let suspect = &status["ranks"][1];
    assert_eq!(
        json!([suspect["open"], suspect["stuck_on"], suspect["tokens"], suspect["queue_depth"]]),
        json!([["chunk.total", "layer", "moe"], "host", 3 * 4096, 2])
    );
    assert_eq!(crate::of_phase(&suspect["recent_phases"], "moe")["count"], 11);
    let place = "layer > moe, layer 2, chunk step 3 (4096 new tokens at prefix 12288)";
    let shown = one_line(&job, "watch . --once --stall-after 1");
    assert!(
        shown.contains("Rank 1 never arrived: its host has been stuck") && shown.contains(place),
        "{shown}"
    );
    assert_eq!(
        states(&run(job.folder.path(), "watch . --once --json --stall-after 900").json()),
        json!(["running", "running", "running"])
    );

    job.kill(1);
    assert_eq!(watch_until(&job, json!(["stalled", "dead", "stalled"]))["suspect_ranks"], json!([1]));
    assert!(
        one_line(&job, "report .").contains(&format!("rank 1 has no trace.close: it died inside {place}"))
    );
}

#[test]
fn after_sigkill_or_a_segfault_report_says_where_each_rank_was_even_if_unsampled() {
    let mut job = Running::start(
        2,
        || Process::traced().env("PREFILL_TRACE_SAMPLE", "0"),
        |rank| {
            prefill(None, || {
                let _span = span!(["indexer.topk", "sparse.attention"][rank as usize]);
                unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
                // A busy machine may still be making the files.
                eventually(|| Trace::read(&testkit::trace_dir()).count("trace.open") == 2);
                _ = if rank == 0 {
                    unsafe { libc::raise(libc::SIGKILL) as usize }
                } else {
                    unsafe { libc::strlen(std::hint::black_box(8 as _)) }
                };
            });
        },
    );
    let signals =
        job.ranks.iter_mut().map(|rank| std::os::unix::process::ExitStatusExt::signal(&rank.wait().unwrap()));
    assert_eq!(Vec::from_iter(signals), [Some(libc::SIGKILL), Some(libc::SIGSEGV)]);
    // The folder is read from somewhere else, as from outside a container.
    let moved = tempfile::tempdir().unwrap();
    std::fs::rename(&job.folder, moved.path().join("moved")).unwrap();
    let report = run(moved.path(), "report moved --json").json();
    for (seen, phase) in
        report["last_seen"].as_array().unwrap().iter().zip(["indexer.topk", "sparse.attention"])
    {
        let thread = &seen["threads"][0];
        assert_eq!(
            json!([seen["alive"], thread["open"], thread["layer"], thread["step"]]),
            json!([false, ["chunk.total", "layer", phase], 2, 3])
        );
    }
    assert_eq!(report["last_seen"].as_array().unwrap().len(), 2);
}

#[test]
fn a_frozen_stream_is_a_stuck_gpu_although_the_host_has_run_ahead() {
    let job = Running::start(2, Process::with_gpu, |rank| {
        gpu!("bind {}", gpu!("context 0"));
        prefill(Some(Stream::LEGACY), || {
            // Rank 1's kernel never ends, so rank 0's all-reduce never does.
            for (phase, stuck_rank) in [("moe", 1), ("collective.all_reduce", 0)] {
                let _span = span!(phase);
                if rank == stuck_rank {
                    gpu!("freeze 0");
                }
            }
        });
        hang()
    });
    let status = watch_until(&job, json!(["stalled", "stalled"]));
    assert_eq!(json!([status["suspect_ranks"], status["waiting_ranks"]]), json!([[1], [0]]));
    let rank = &status["ranks"][1];
    let stream = &status["ranks"][1]["streams"][0];
    assert_eq!(
        json!([rank["stuck_on"], rank["open"], stream["phase"], stream["layer"], stream["started"]]),
        json!(["gpu", [], "moe", 2, true])
    );
    assert!(
        one_line(&job, "watch . --once --stall-after 1")
            .contains("Rank 1 never arrived: its GPU has been stuck")
    );
}

#[test]
fn idle_busy_and_closed_ranks_are_not_stalled() {
    let job = Running::start(4, Process::traced, |rank| {
        prefill(None, || {});
        // One long chunk in which spans keep ending.
        let _chunk = (rank == 1).then(|| chunk([Member::prefill("B", 0, 8)]));
        for _ in (0..60_000).filter(|_| rank < 2) {
            drop(span!("busy"));
            std::thread::sleep(Duration::from_millis(5));
        }
        let _chunk = (rank == 3).then(|| (chunk([Member::prefill("C", 0, 8)]), hang_in_moe()));
    });
    // Rank 3 is the clock: once it is stalled, the threshold has passed.
    let status = watch_until(&job, json!(["running", "running", "closed", "stalled"]));
    assert_eq!(
        json!([status["suspect_ranks"], status["ranks"][0]["open"], status["ranks"][2]["written"]]),
        json!([[3], [], 27])
    );
    assert!(status["ranks"][0]["tokens_per_second"].as_u64() > Some(0));
}

#[test]
fn an_idle_or_silent_rank_is_suspected_once_others_wait_for_it() {
    let job = Running::start(3, Process::traced, |rank| {
        match rank {
            0 => prefill(None, all_reduce),
            1 => drop(chunk([Member::prefill("A", 0, 4096)])),
            _ => {}
        }
        hang()
    });
    let status = watch_until(&job, json!(["stalled", "running"]));
    assert_eq!(json!([status["suspect_ranks"], status["missing_ranks"]]), json!([[1, 2], [2]]));
}

#[test]
fn when_all_have_arrived_none_is_blamed_and_a_lost_ring_is_not_guessed_at() {
    let job = Running::start(2, Process::traced, |_| prefill(None, all_reduce));
    assert_eq!(watch_until(&job, json!(["stalled", "stalled"]))["suspect_ranks"], json!([]));
    let elsewhere = tempfile::tempdir().unwrap();
    job.rings()
        .iter()
        .for_each(|ring| std::fs::rename(ring, elsewhere.path().join(ring.file_name().unwrap())).unwrap());
    watch_until(&job, json!(["unknown", "unknown"]));
    for paths in [format!(". {}", elsewhere.path().display()), elsewhere.path().display().to_string()] {
        let status = run(job.folder.path(), &format!("watch {paths} --once --json --stall-after 1")).json();
        assert_eq!(states(&status), json!(["stalled", "stalled"]));
    }
}

#[test]
fn a_busy_thread_does_not_hide_a_hung_one_outside_any_chunk() {
    let job = Running::start(
        1,
        || Process::traced().env("PREFILL_TRACE_SCOPE", "all"),
        |_| {
            testkit::await_files();
            std::thread::spawn(hang_in_moe);
            for _ in 0..60_000 {
                drop(span!("busy"));
                std::thread::sleep(Duration::from_millis(5));
            }
        },
    );
    assert_eq!(watch_until(&job, json!(["stalled"]))["ranks"][0]["open"], json!(["moe"]));
}

/// The waiter hangs in its fourth chunk, and the other rank before that, as in a step with no probe.
fn blame_when_one_never_begins(group: &'static str, phase: &'static str, waiter: u32) -> Value {
    let job = Running::start(2, Process::traced, |rank| {
        trace_runtime::set_group_rank(group, rank);
        for step in 0..3 + usize::from(rank == waiter) {
            let _chunk = chunk([Member::prefill("A", step * 8, 8)]);
            assert!(trace_runtime::flush(Duration::from_secs(60)));
            let _span = span!(phase, group = "ep:0");
            if step == 3 {
                hang()
            }
        }
        hang()
    });
    let states = [0, 1].map(|rank| if rank == waiter { "stalled" } else { "running" });
    let status = watch_until(&job, json!(states));
    json!([status["suspect_ranks"], status["waiting_ranks"]])
}

#[test]
fn a_replica_that_never_joins_the_expert_exchange_is_the_suspect() {
    assert_eq!(blame_when_one_never_begins("dp", "collective.all_gather", 0), json!([[1], [0]]));
}

#[test]
fn a_stage_that_never_sends_is_the_suspect() {
    assert_eq!(blame_when_one_never_begins("pp", "collective.recv", 1), json!([[0], [1]]));
}

#[test]
fn an_idle_replica_is_no_suspect_for_a_hang_inside_an_independent_one() {
    let job = Running::start(4, Process::traced, |rank| {
        trace_runtime::set_group_rank("dp", rank / 2);
        prefill(None, if rank < 2 { all_reduce } else { || {} });
        hang()
    });
    assert_eq!(
        watch_until(&job, json!(["stalled", "stalled", "running", "running"]))["suspect_ranks"],
        json!([])
    );
}
