use std::time::Duration;

use serde_json::json;
use testkit::{Process, eventually, gpu};
use trace_runtime::{Member, Recorder, Settings, Stream, chunk, current_chunk, span, try_span};

use crate::*;

#[test]
fn a_row_written_before_its_events_complete() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        back_to_back(stream, || {
            let chunk = chunk!([Member::prefill("A", 0, 8)], stream = raw(stream));
            let inheriting = span!("inheriting");
            kernel("kernel", stream, 2500);
            drop((inheriting, chunk));
            assert!(!trace_runtime::flush(Duration::from_millis(50)));
            eventually(|| so_far().count("chunk.end") == 1);
            assert!(!so_far().text.contains("wall_ms"));
        });
        eventually(|| so_far().count("chunk.total") == 1);
    });
    let trace = finished.trace();
    ["kernel", "inheriting", "chunk.total"].iter().for_each(|phase| assert_cuda_ms(trace.one(phase), 2.5));
    assert_eq!(trace.one("chunk.end")["pending_events"], 3);
    assert_eq!((trace.accounts(), finished.warnings().len()), ((3, 0), 0));
}

#[test]
fn unfinished_spans_past_the_bound() {
    let finished = Process::with_gpu().env("PREFILL_TRACE_LIMIT", "3").run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = chunk!([Member::prefill("A", 0, 8)], stream = raw(stream));
        back_to_back(stream, || {
            (0..3).for_each(|_| kernel("waiting", stream, 1000));
            assert!(try_span!("fourth").unwrap_err().to_string().contains("bound exceeded"));
        });
        flush();
        // Complete spans never cause a refusal, however late the poller is.
        (0..300).for_each(|_| drop(span!("later")));
    });
    let trace = finished.trace();
    trace.all("waiting").iter().for_each(|row| assert_cuda_ms(row, 1.0));
    assert_eq!((trace.count("waiting"), trace.accounts()), (3, (304, 0)));
}

#[test]
fn one_stream_holding_back_another() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let slow = gpu!("stream");
        let fast = gpu!("stream");
        let _chunk = open_chunk();
        back_to_back(slow, || {
            kernel("slow", slow, 10);
            kernel("fast", fast, 10);
            drop(span!("host"));
            eventually(|| so_far().count("fast") + so_far().count("host") == 2);
            assert_eq!(so_far().count("slow"), 0);
        });
    });
    assert_eq!(finished.trace().accounts(), (4, 0));
}

#[test]
fn an_event_recorded_on_another_contexts_stream() {
    let finished = Process::with_gpu().run(|| {
        let streams = [0, 0, 1].map(|device| (use_device(device), gpu!("stream")).1);
        let unrelated = use_device(0);
        let _chunk = open_chunk();
        for _ in 0..3 {
            for (index, &stream) in streams.iter().enumerate() {
                back_to_back(stream, || {
                    kernel(&format!("context{index}"), stream, 1000 * (index as u64 + 1))
                });
                assert_eq!((gpu!("current_context"), gpu!("capture_mode")), (unrelated, 0));
            }
            flush();
        }
    });
    let trace = finished.trace();
    (0..3).for_each(|at| {
        trace.all(&format!("context{at}")).iter().for_each(|row| assert_cuda_ms(row, at as f64 + 1.0))
    });
    assert_eq!(trace.column("context2", "pt_device"), json!([1, 1, 1]));
    assert!(
        trace.all("trace.clock").iter().any(|row| row["device"] == 1 && row["name"] == "Driver double 1")
    );
    assert_eq!(trace.accounts(), (10, 0));
}

#[test]
fn a_thread_with_no_context() {
    let finished = Process::with_gpu().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let chunk = open_chunk();
        let handle = chunk.handle();
        let worker = move || {
            let _joined = handle.join();
            kernel("named", stream, 1);
            drop(span!("default", stream = Stream::LEGACY));
            assert_eq!(gpu!("current_context"), 0);
        };
        std::thread::spawn(worker).join().unwrap();
    });
    let trace = finished.trace();
    assert!(trace.one("named")["cuda_ms"].is_f64() && trace.one("default").get("cuda_ms").is_none());
    finished.assert_warned_once("no CUDA context");
}

#[test]
fn default_stream_handles_that_mean_different_streams() {
    let finished = Process::with_gpu().run(|| {
        let context = use_device(0);
        let _chunk = open_chunk();
        let identified =
            |handle: usize| drop(span!("s", stream = raw(handle), expected = gpu!("stream_id {handle}")));
        [0, 1, 2].into_iter().for_each(identified);
        let _outer = span!("outer", stream = Stream::PER_THREAD);
        let handle = current_chunk();
        let worker = move || {
            gpu!("bind {context}");
            let _joined = handle.join();
            [1, 2].into_iter().for_each(identified);
            drop(span!("not_guessed"));
        };
        std::thread::spawn(worker).join().unwrap();
        use_device(1);
        identified(0);
    });
    let trace = finished.trace();
    assert_eq!(trace.column("s", "stream"), trace.column("s", "expected"));
    let distinct: std::collections::HashSet<_> =
        trace.all("s").iter().map(|row| row["stream"].as_u64()).collect();
    assert_eq!(distinct.len(), 4);
    assert!(trace.one("not_guessed").get("cuda_ms").is_none());
    // It ended with another device current, and is still timed on its own.
    assert!(trace.one("outer")["cuda_ms"].is_f64());
}

#[test]
fn a_task_that_ends_on_another_threads_stream() {
    #[trace_runtime::trace_execution(stream = Stream::PER_THREAD)]
    async fn moves() {
        futures_lite::future::yield_now().await;
    }
    let finished = Process::with_gpu().run(|| {
        let context = use_device(0);
        let _chunk = open_chunk();
        let mut task = Box::pin(moves());
        futures_lite::future::block_on(futures_lite::future::poll_once(&mut task));
        std::thread::spawn(move || (gpu!("bind {context}"), futures_lite::future::block_on(task)))
            .join()
            .unwrap();
    });
    assert_eq!(finished.trace().one("trace.gap")["reason"], "thread_changed");
}

#[test]
fn a_new_stream_at_a_destroyed_ones_address() {
    let finished = Process::with_gpu().run(|| {
        let _chunk = open_chunk();
        let addresses = [0, 1].map(|device| {
            use_device(device);
            let stream = gpu!("stream");
            gpu!("stall cuStreamCreate");
            kernel("s", stream, 1);
            gpu!("destroy_stream {stream}");
            stream
        });
        gpu!("resume cuStreamCreate");
        assert_eq!(addresses[0], addresses[1]);
    });
    let trace = finished.trace();
    assert!(matches!(trace.all("s")[..], [first, second] if first["stream"] != second["stream"]));
}

#[test]
fn a_failed_record_that_leaves_an_old_time_in_the_event() {
    Process::for_each(
        &[0, 1],
        |_| Process::with_simulated_time(),
        |successes| {
            use_device(0);
            let stream = gpu!("stream");
            let _chunk = open_chunk();
            kernel("before", stream, 0);
            flush();
            gpu!("fail cuEventRecord 400 after {successes}");
            kernel("broken", stream, 0);
            kernel("after", stream, 0);
        },
        |_, finished| {
            let trace = finished.trace();
            assert_eq!((trace.count("broken"), trace.count("after"), trace.accounts()), (0, 1, (3, 1)));
            finished.assert_warned_once("CUDA error 400");
        },
    );
}

#[test]
fn an_event_reused_before_its_last_reader() {
    let finished = Process::with_gpu().env("PREFILL_TRACE_LIMIT", "64").run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = open_chunk();
        for round in 0..10 {
            back_to_back(stream, || {
                for microseconds in (0..50).map(|index| round * 50 + index) {
                    let _span = span!("s", microseconds, stream = raw(stream));
                    gpu!("work {stream} {}", microseconds * 1000);
                }
            });
            flush();
        }
        assert!(gpu!("live_events") <= 2 * 50 + 2);
    });
    let trace = finished.trace();
    trace.all("s").iter().for_each(|row| assert_cuda_ms(row, row["microseconds"].as_f64().unwrap() / 1000.0));
    assert_eq!(trace.accounts(), (501, 0));
}

#[test]
fn costly_driver_calls_on_the_engines_thread() {
    Process::with_gpu().env("PREFILL_TRACE_SHARE_EVENTS", "0").run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = open_chunk();
        for handle in [stream, 0, 2] {
            back_to_back(handle, || (0..100).for_each(|_| kernel("warm_up", handle, 0)));
            flush();
            gpu!("forget_calls");
            (0..100).for_each(|_| kernel("steady", handle, 0));
            let calls = ["cuEventRecord", "cuStreamIsCapturing", "cuStreamGetId", ""]
                .map(|call| gpu!("calls {call}"));
            assert_eq!(calls, [200, 200, 100, 600]);
        }
    });
}

#[test]
fn events_that_outlive_their_recorder() {
    Process::with_gpu().run(|| {
        use_device(0);
        let recorder = Recorder::new(Settings::new("own")).unwrap();
        drop((recorder.chunk([Member::prefill("A", 0, 8)]), span!("s", stream = Stream::LEGACY)));
        assert!(gpu!("live_events") > 0);
        drop(recorder);
        eventually(|| gpu!("live_events") == 0);
    });
}
