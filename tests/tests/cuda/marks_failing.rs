//! What becomes of marks when something goes wrong. A capture that was broken would fail at its `end_capture`.

use serde_json::json;
use testkit::{Process, eventually, gpu};
use trace_runtime::{Recorder, Settings, span};

use crate::marks::{forward, in_step, marking, warm_stream};
use crate::*;

/// The ring holds 65,536.
const MARKS_IN_A_LARGE_GRAPH: usize = 6000;

fn replay_in_a_chunk(graph: usize, stream: usize) {
    let _chunk = open_chunk();
    replay(graph, stream);
}

#[test]
fn marks_that_were_overwritten_are_counted_as_lost() {
    let finished = marking().env("PREFILL_TRACE_MODE", "serve").run(|| {
        let stream = warm_stream();
        let graph = capture(stream, || forward(stream, 2));
        let large = capture(stream, || (0..MARKS_IN_A_LARGE_GRAPH / 2).for_each(|_| kernel("s", stream, 0)));
        gpu!("stall cuEventQuery");
        replay_in_a_chunk(graph, stream);
        eventually(|| gpu!("stalled_calls") == 1);
        (0..11).for_each(|_| _ = gpu!("replay {large} {stream}"));
        replay_in_a_chunk(graph, stream);
        let done_ns = gpu!("busy_until {stream}") as u64;
        eventually(|| trace_runtime::__private::monotonic_ns() > done_ns);
        gpu!("resume cuEventQuery");
    });
    let trace = finished.trace();
    let gap = json!({"phase": "trace.gap", "rank": 0, "step": 0, "reason": "marks_overwritten", "spans": 6, "pt_in_graph": true});
    assert_eq!(trace.one("trace.gap"), &gap);
    assert_eq!(trace.column("graph.replay", "step"), json!([0, 1]));
    assert_eq!(trace.column("attention", "step"), json!([1, 1]));
    assert_eq!(trace.accounts(), (10, 6));
}

#[test]
fn replays_on_two_streams_at_once_are_not_guessed_at() {
    let finished = marking().run(|| {
        let first = warm_stream();
        let second = gpu!("stream");
        let long = capture(first, || {
            let _span = span!("long", stream = raw(first));
            gpu!("work {first} 1000000");
        });
        let short = capture(first, || kernel("short", first, 100));
        let chunk = open_chunk();
        let outer = span!("graph.replay", stream = raw(first));
        gpu!("replay {long} {first}");
        replay(short, second);
        eventually(|| so_far().count("graph.replay") == 1);
        drop((outer, chunk));
        flush();
        replay_in_a_chunk(short, second);
    });
    let trace = finished.trace();
    assert_eq!(trace.column("trace.gap", "reason"), json!(["replays_overlapped", "replays_overlapped"]));
    assert_eq!((trace.count("long"), trace.column("short", "step")), (0, json!([1])));
}

#[test]
fn any_failure_leaves_the_capture_whole_and_the_replay_timed_as_one() {
    let failures = [
        "cuModuleLoadData 221 after 0",
        "cuMemHostRegister 2 after 0",
        "cuMemHostGetDevicePointer 1 after 0",
        "cuStreamGetCaptureInfo 1 after 3",
        // The trial, a first mark, a second mark, and then each bracket.
        "cuLaunchKernel 1 after 0",
        "cuLaunchKernel 1 after 2",
        "cuLaunchKernel 1 after 3",
        "cuLaunchKernel 1 after 7",
        "cuLaunchKernel 1 after 8",
    ];
    Process::for_each(
        &failures,
        |_| marking(),
        |failure| {
            gpu!("fail {failure}");
            let stream = warm_stream();
            let graph = capture(stream, || forward(stream, 1));
            let _chunk = open_chunk();
            back_to_back(stream, || (0..2).for_each(|_| replay(graph, stream)));
        },
        |_, finished| {
            let trace = finished.trace();
            trace.all("graph.replay").into_iter().for_each(|row| assert_cuda_ms(row, 0.16));
            assert_eq!(trace.accounts(), (3, 0));
            finished.assert_warned_once("graphs are timed only as a whole");
        },
    );
}

#[test]
fn a_driver_that_lacks_the_calls_still_times_replays() {
    let finished =
        Process::with_gpu_lacking(&["cuMemHostRegister_v2"]).env("PREFILL_TRACE_GRAPHS", "1").run(|| {
            let stream = warm_stream();
            let graph = capture(stream, || forward(stream, 1));
            let _chunk = open_chunk();
            back_to_back(stream, || replay(graph, stream));
        });
    assert_cuda_ms(finished.trace().one("graph.replay"), 0.16);
    finished.assert_warned_once("the driver lacks a function");
}

#[test]
fn nothing_is_set_up_inside_a_capture() {
    let finished = marking().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let graph = capture(stream, || forward(stream, 1));
        assert_eq!(gpu!("marks_in {graph}"), 0);
        let _chunk = open_chunk();
        replay(graph, stream);
    });
    finished.assert_warned_once("open any span on that GPU first");
    assert_eq!(finished.trace().column("trace.skip", "probe"), json!(["layer", "attention", "mlp"]));
}

#[test]
fn setting_up_breaks_no_other_threads_capture_and_the_legacy_stream_gets_no_mark() {
    marking().run(|| {
        let context = use_device(0);
        let captured = gpu!("blocking_stream");
        let graph = capture(captured, || {
            let warm_up = move || {
                gpu!("bind {context}");
                kernel("warm_up", gpu!("stream"), 1);
                assert_eq!((gpu!("calls cuModuleLoadData"), gpu!("capture_mode")), (1, 0));
            };
            std::thread::spawn(warm_up).join().unwrap();
            drop(span!("legacy", stream = raw(0)));
            kernel("own", captured, 1);
        });
        assert_eq!(gpu!("marks_in {graph}"), 2);
    });
}

#[test]
fn a_span_that_outlasts_its_capture_is_skipped_and_its_children_are_kept() {
    let finished = marking().run(|| {
        let stream = warm_stream();
        gpu!("begin_capture {stream} 0");
        let unfinished = span!("unfinished", stream = raw(stream));
        kernel("mlp", stream, 100);
        let graph = gpu!("end_capture {stream}");
        drop(unfinished);
        replay_in_a_chunk(graph, stream);
    });
    let trace = finished.trace();
    assert_eq!((trace.count("unfinished"), trace.column("trace.skip", "probe")), (0, json!(["unfinished"])));
    assert_eq!(trace.one("mlp")["parent"], trace.one("graph.replay")["event"]);
}

#[test]
fn a_replay_may_hold_more_spans_than_the_limit() {
    let finished = marking().env("PREFILL_TRACE_LIMIT", "4").run(|| {
        let stream = warm_stream();
        let graph = capture(stream, || (0..20_000).for_each(|_| kernel("s", stream, 0)));
        replay_in_a_chunk(graph, stream);
        flush();
    });
    let trace = finished.trace();
    assert_eq!((in_step(&trace, "s", 0).len(), trace.accounts()), (20_000, (20_002, 0)));
}

#[test]
fn a_graph_can_be_replayed_after_its_recorder_is_gone() {
    Process::with_gpu().env("PREFILL_TRACE", "0").run(|| {
        let recorder_in = |folder: &str| {
            let mut settings = Settings::new(folder);
            settings.graphs = true;
            Recorder::new(settings).unwrap()
        };
        let first = recorder_in("first");
        let entered = first.enter();
        let stream = warm_stream();
        let graph = capture(stream, || forward(stream, 1));
        drop((entered, first));
        let second = recorder_in("second");
        let chunk = second.chunk([Member::prefill("A", 0, 8)]);
        replay(graph, stream);
        drop(chunk);
        drop(second);
        assert_cuda_ms(Trace::read("second".as_ref()).one("attention"), 0.1);
    });
}
