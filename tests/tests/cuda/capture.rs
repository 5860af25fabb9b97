use serde_json::json;
use testkit::{Process, eventually, gpu};
use trace_runtime::span;

use crate::*;

#[test]
fn polling_that_breaks_another_threads_capture() {
    let finished = Process::with_gpu().run(|| {
        // Hardware forbids only the query. The header promises less, so these are refused too.
        for call in ["cuEventCreate", "cuEventDestroy", "cuEventElapsedTime", "cuStreamCreate"] {
            gpu!("unsafe_in_capture {call}");
        }
        use_device(0);
        let captured = gpu!("stream");
        let timed = gpu!("stream");
        let _chunk = open_chunk();
        gpu!("begin_capture {captured} 0");
        (0..10).for_each(|_| kernel("beside", timed, 10));
        eventually(|| so_far().count("beside") == 10);
        gpu!("end_capture {captured}");
        assert_eq!(gpu!("capture_mode"), 0);
    });
    assert_eq!(finished.trace().accounts(), (11, 0));
}

#[test]
fn a_span_inside_a_capture_and_one_around_its_replay() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = open_chunk();
        gpu!("begin_capture {stream} 0");
        for _ in 0..3 {
            kernel("attention", stream, 400);
            kernel("mlp", stream, 600);
        }
        let graph = gpu!("end_capture {stream}");
        back_to_back(stream, || replay(graph, stream));
    });
    let trace = finished.trace();
    assert_eq!(trace.column("trace.skip", "probe"), json!(["attention", "mlp"]));
    assert_cuda_ms(trace.one("graph.replay"), 3.0);
    assert_eq!([&trace.one("chunk.end")["spans"], &trace.one("trace.close")["pt_skipped"]], [2, 6]);
    assert_eq!((trace.accounts(), finished.warnings().len()), ((2, 0), 0));
}

#[test]
fn a_capture_that_begins_or_ends_inside_a_span() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = open_chunk();
        let begins_inside = span!("begins_inside", stream = raw(stream));
        gpu!("begin_capture {stream} 0");
        drop(begins_inside);
        let ends_inside = span!("ends_inside", stream = raw(stream));
        gpu!("end_capture {stream}");
        drop(ends_inside);
        back_to_back(stream, || kernel("reuses_the_events", stream, 1000));
    });
    let trace = finished.trace();
    assert_eq!(trace.column("trace.skip", "probe"), json!(["begins_inside", "ends_inside"]));
    assert_cuda_ms(trace.one("reuses_the_events"), 1.0);
    assert_eq!(trace.accounts(), (2, 0));
}

#[test]
fn the_legacy_stream_while_a_blocking_stream_captures() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let _chunk = open_chunk();
        for kind in ["blocking_stream", "stream"] {
            let captured = gpu!("{kind}");
            gpu!("begin_capture {captured} 0");
            drop(span!(kind, stream = raw(0)));
            gpu!("end_capture {captured}");
        }
    });
    let trace = finished.trace();
    assert_eq!(trace.one("trace.skip")["probe"], "blocking_stream");
    assert!(trace.one("stream")["cuda_ms"].is_f64());
}
