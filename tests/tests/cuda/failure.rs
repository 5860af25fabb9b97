use testkit::{Process, Trace, eventually, gpu};
use trace_runtime::{span, try_span};

use crate::*;

const RECORDER_CALLS: [&str; 14] = [
    "cuStreamIsCapturing",
    "cuStreamGetId",
    "cuStreamGetCtx",
    "cuCtxGetCurrent",
    "cuCtxGetId",
    "cuCtxGetDevice",
    "cuDeviceGetName",
    "cuThreadExchangeStreamCaptureMode",
    "cuEventCreate",
    "cuEventRecord",
    "cuCtxSetCurrent",
    "cuStreamCreate",
    "cuEventQuery",
    "cuEventElapsedTime",
];

#[test]
fn a_fault_shutdown_or_unknown_code_from_any_call() {
    let codes =
        [(700, "device_fault"), (709, "context_destroyed"), (4, "driver_shutdown"), (31337, "device_fault")];
    let cases: Vec<_> = RECORDER_CALLS.iter().flat_map(|call| codes.map(|code| (call, code))).collect();
    Process::for_each(
        &cases,
        |_| Process::with_gpu().env("PREFILL_TRACE_LIMIT", "4"),
        |(call, (code, _))| {
            use_device(0);
            let stream = gpu!("stream");
            let _chunk = open_chunk();
            gpu!("latch {call} {code} after 0");
            kernel("first", stream, 0);
            flush();
            let calls = gpu!("all_calls");
            (0..100).for_each(|_| kernel("later", stream, 0));
            drop(open_chunk());
            flush();
            assert_eq!(gpu!("all_calls"), calls);
        },
        |(_, (code, reason)), finished| {
            let trace = finished.trace();
            assert_eq!(trace.accounts(), (1, 102));
            assert!(trace.all("trace.gap").iter().all(|gap| gap["reason"] == *reason), "{}", trace.text);
            finished.assert_warned_once(&format!("CUDA error {code}"));
        },
    );
}

#[test]
fn a_context_destroyed_or_reset_under_pending_spans() {
    Process::for_each(
        &["destroy_context", "reset_context"],
        |_| Process::with_gpu(),
        |ending| {
            let context = use_device(0);
            let _chunk = open_chunk();
            gpu!("freeze 0");
            // Holds the poller between passes, where a real reset, which is slow, finds it.
            kernel("pending", 0, 1);
            gpu!("stall cuCtxGetId");
            eventually(|| gpu!("stalled_calls") == 1);
            gpu!("{ending} {context}");
            gpu!("resume cuCtxGetId");
        },
        |_, finished| {
            assert_eq!(finished.trace().accounts(), (1, 1));
            finished.assert_warned_once("the context was destroyed");
        },
    );
}

#[test]
fn a_span_that_is_open_across_its_contexts_end_is_lost_and_touches_no_stale_handle() {
    let cases = [("destroy_context", false), ("reset_context", false), ("reset_context", true)];
    Process::for_each(
        &cases,
        |_| Process::with_gpu(),
        |&(ending, has_own_stream)| {
            let context = use_device(0);
            let _chunk = open_chunk();
            let stream = if has_own_stream { gpu!("stream") } else { 0 };
            let open = span!("across", stream = raw(stream));
            gpu!("{ending} {context}");
            gpu!("forget_calls");
            drop(open);
            assert_eq!(gpu!("calls cuEventRecord") + gpu!("calls cuStreamIsCapturing"), 0);
        },
        |_, finished| {
            assert_eq!(finished.trace().accounts(), (1, 1));
            assert_eq!(finished.trace().one("trace.gap")["reason"], "context_destroyed");
        },
    );
}

#[test]
fn a_hung_stream_or_a_driver_call_that_never_returns() {
    let hangs = ["freeze 0", "stall cuEventQuery", "stall cuEventElapsedTime", "stall cuStreamCreate"];
    let cases: Vec<_> = hangs.iter().flat_map(|hang| [(hang, "strict"), (hang, "serve")]).collect();
    Process::for_each(
        &cases,
        |(_, mode)| Process::with_gpu().env("PREFILL_TRACE_LIMIT", "3").env("PREFILL_TRACE_MODE", mode),
        |&(hang, mode)| {
            use_device(0);
            let _chunk = open_chunk();
            gpu!("{hang}");
            (0..3).for_each(|_| kernel("stuck", 0, 1));
            (0..100).for_each(|_| assert_eq!(try_span!("past_the_bound").is_err(), mode == "strict"));
        },
        |&(_, mode), finished| {
            let trace = finished.trace();
            assert_eq!(trace.accounts(), (1, if mode == "strict" { 3 } else { 103 }));
            assert!(
                trace.all("trace.gap").iter().any(|gap| gap["reason"] == "unfinished" && gap["spans"] == 3)
            );
        },
    );
}

#[test]
fn an_exit_that_waits_more_than_two_seconds_for_the_gpu() {
    // The GPU's timeline is the measure: work that takes longer than the exit may wait is lost.
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let _chunk = open_chunk();
        kernel("soon", 0, 20_000);
        kernel("too_late", 0, 2_000_000);
    });
    let trace = finished.trace();
    assert_eq!((trace.count("soon"), trace.count("too_late"), trace.accounts()), (1, 0, (2, 1)));
}

#[test]
fn a_forked_child_with_its_parents_events_and_file() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        back_to_back(stream, || {
            let chunk = open_chunk();
            kernel("pending", stream, 1);
            let open = span!("open", stream = raw(stream));
            let child = unsafe { libc::fork() };
            if child == 0 {
                drop(span!("in_parents_chunk"));
                drop((open, chunk));
                drop((open_chunk(), span!("child")));
                unsafe { libc::exit(0) };
            }
            let mut status = -1;
            assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        });
    });
    let trace: Trace = finished.trace();
    let counts = ["pending", "open", "child", "in_parents_chunk"].map(|phase| trace.count(phase));
    assert_eq!((counts, trace.files.len(), trace.accounts()), ([1, 1, 1, 0], 2, (5, 0)));
}
