use std::time::Duration;

use serde_json::json;
use testkit::{Process, Trace, eventually, trace_dir};
use trace_runtime::{Member, chunk, flush, span};

use crate::request;

#[test]
fn the_last_chunk_is_written_without_a_later_step_or_a_flush() {
    let finished = Process::traced().env("PREFILL_TRACE_RUN", "r1").run(|| {
        drop((chunk(request()), span!("first")));
        eventually(|| Trace::read(&trace_dir()).count("chunk.end") == 1);
        drop((chunk(request()), span!("at_exit")));
    });
    let trace = finished.trace();
    assert_eq!(
        [&trace.rows[0]["phase"], &trace.rows[0]["format"], &trace.rows[0]["run"]],
        [&json!("trace.open"), &json!(1), &json!("r1")]
    );
    assert_eq!((trace.accounts(), &*finished.stderr), ((4, 0), ""));
}

#[test]
fn spans_open_at_exit_fail_on_the_exiting_thread_and_are_lost_on_others() {
    let finished = Process::traced().run(|| {
        let _chunk = chunk(request());
        let _span = span!("open");
        let exit = || {
            let _chunk = chunk(request());
            std::process::exit(0)
        };
        std::thread::spawn(exit).join().unwrap()
    });
    assert_eq!(finished.trace().accounts(), (1, 2));
    assert_eq!(finished.trace().one("chunk.total")["failed"], true);
    assert_eq!(finished.trace().one("trace.gap")["reason"], "unfinished");
}

#[test]
fn an_empty_trace_is_explained_at_exit() {
    Process::for_each(
        &[(false, "no chunk was ever opened"), (true, "no chunk had a prefilling request")],
        |_| Process::traced(),
        |(decodes, _)| drop((decodes.then(|| chunk([Member::decode("B", 9, 1)])), span!("s"))),
        |(_, message), finished| {
            finished.assert_warned_once(message);
            finished.assert_warned_once("PREFILL_TRACE_SCOPE=all");
        },
    );
}

#[test]
fn a_file_of_an_earlier_process_with_the_same_id_is_kept() {
    let finished = Process::traced().run(|| {
        std::fs::create_dir(trace_dir()).unwrap();
        std::fs::write(
            trace_dir().join(format!("prefill-r0-p{}.jsonl", std::process::id())),
            "{\"phase\":\"old\"}\n",
        )
        .unwrap();
        drop(chunk(request()));
    });
    let trace = finished.trace();
    assert_eq!((trace.files.len(), trace.count("old"), trace.count("chunk.total")), (2, 1, 1));
}

#[test]
fn a_write_error_does_not_stop_the_engine_and_what_it_costs_is_counted() {
    let finished = Process::traced().env("PREFILL_TRACE_LIMIT", "8").run(|| {
        testkit::await_files();
        let limit = libc::rlimit { rlim_cur: 4096, rlim_max: 4096 };
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        let _chunk = chunk(request());
        (0..10_000).for_each(|_| drop(span!("s")));
        assert!(!flush(Duration::from_secs(60)));
    });
    finished.assert_warned(&["File too large", "could not be written"]);
    let trace = finished.trace();
    let written = trace.count("s") + trace.count("chunk.total");
    assert_eq!(trace.count("trace.close"), 0);
    assert_eq!(trace.one("trace.open")["pt_lost_at_end"], 10_002 - written);
}

#[test]
fn a_writer_that_is_stuck_is_a_write_error() {
    let finished = Process::traced().env("PREFILL_TRACE_LIMIT", "8").run(|| {
        drop(chunk(request()));
        assert!(flush(Duration::from_secs(60)));
        // Closing the pipe would make the write fail, and not hang.
        std::mem::forget(crate::overload::hang_the_disk());
        let _chunk = chunk(request());
        (0..10_000).for_each(|_| drop(span!("s")));
    });
    finished.assert_warned(&["stuck for two seconds", "the trace has no end"]);
}
