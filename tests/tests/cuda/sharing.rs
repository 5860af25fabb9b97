//! Spans whose ends meet use one event. Whether two ends meet goes by the host's clock, so these tests set the window.

use std::time::Duration;

use testkit::{Process, gpu};
use trace_runtime::__private::set_sharing_window;
use trace_runtime::span;

use crate::*;

const ALWAYS: u64 = u64::MAX;

fn layers(stream: usize) {
    for _ in 0..10 {
        let _layer = span!("layer", stream = raw(stream));
        kernel("attention", stream, 300);
        kernel("mlp", stream, 200);
    }
}

#[test]
fn adjacent_and_nested_spans_keep_their_times_with_fewer_events() {
    Process::for_each(
        &[("1", 21), ("0", 60)],
        |(setting, _)| Process::with_gpu().env("PREFILL_TRACE_SHARE_EVENTS", setting),
        |&(_, records)| {
            set_sharing_window(ALWAYS);
            use_device(0);
            let stream = gpu!("stream");
            let _chunk = open_chunk();
            for _ in 0..3 {
                // A span on another stream parts the rounds.
                kernel("elsewhere", 0, 0);
                gpu!("forget_calls");
                back_to_back(stream, || layers(stream));
                assert_eq!(gpu!("calls cuEventRecord"), records);
                flush();
            }
            // They are used again once their last holder has been read. Two are the anchor's.
            assert!(gpu!("live_events") <= records + 4);
        },
        |_, finished| {
            let trace = finished.trace();
            for (phase, expected_ms) in [("attention", 0.3), ("mlp", 0.2), ("layer", 0.5)] {
                assert_eq!(trace.count(phase), 30);
                trace.all(phase).into_iter().for_each(|row| assert_cuda_ms(row, expected_ms));
            }
        },
    );
}

#[test]
fn work_between_two_spans_is_given_to_neither() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = open_chunk();
        back_to_back(stream, || {
            for _ in 0..100 {
                let _layer = span!("layer", stream = raw(stream));
                gpu!("work {stream} 50000");
                kernel("attention", stream, 300);
                gpu!("work {stream} 50000");
            }
        });
    });
    let trace = finished.trace();
    trace.all("attention").into_iter().for_each(|row| assert_cuda_ms(row, 0.3));
    trace.all("layer").into_iter().for_each(|row| assert_cuda_ms(row, 0.4));
    assert_eq!(trace.accounts(), (201, 0));
}

#[test]
fn an_event_that_has_been_read_is_not_shared() {
    let finished = Process::with_gpu().run(|| {
        set_sharing_window(ALWAYS);
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = open_chunk();
        kernel("first", stream, 100);
        flush();
        std::thread::sleep(Duration::from_millis(5));
        back_to_back(stream, || kernel("second", stream, 100));
    });
    assert_cuda_ms(finished.trace().one("second"), 0.1);
}
