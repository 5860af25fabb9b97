use cudarc::driver::CudaContext;
use testkit::{Process, gpu};
use trace_runtime::{Member, Stream, chunk, span};

use crate::*;

#[test]
fn loading_a_driver_that_the_engine_has_not() {
    let finished = Process::with_gpu().run(|| {
        drop((
            open_chunk(),
            span!("early", stream = Stream::LEGACY),
            span!("early", stream = Stream::LEGACY),
        ));
        flush();
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda"));
        use_device(0);
        drop((open_chunk(), span!("late", stream = Stream::LEGACY)));
    });
    let trace = finished.trace();
    assert!(trace.all("early")[1].get("cuda_ms").is_none() && trace.one("late")["cuda_ms"].is_f64());
    finished.assert_warned_once("no CUDA driver");
}

#[test]
fn host_time_passed_off_as_gpu_time() {
    let finished = Process::traced().env("PREFILL_TRACE_CLOCK", "cuda").run(|| {
        (0..2).for_each(|_| drop((open_chunk(), span!("s", stream = Stream::LEGACY))));
    });
    assert_eq!(finished.trace().accounts(), (0, 4));
    finished.assert_warned_once("PREFILL_TRACE_CLOCK is `cuda`, but this process has loaded no CUDA driver");
}

#[test]
fn a_cuda_engine_that_gives_no_stream() {
    let finished = Process::with_gpu().run(|| {
        drop(open_chunk());
        use_device(0);
        (0..20).for_each(|_| drop((open_chunk(), span!("s"))));
    });
    assert!(!finished.trace().text.contains("cuda_ms"));
    finished.assert_warned_once("gave no stream");
}

#[test]
fn blaming_an_engine_that_gave_a_stream_before_its_thread_had_a_context() {
    let finished = Process::with_gpu().run(|| {
        let context = gpu!("context 0");
        let _chunk = chunk!([Member::prefill("A", 0, 8)], stream = Stream::LEGACY);
        gpu!("bind {context}");
    });
    finished.assert_warned_once("no CUDA context");
}

#[test]
fn touching_the_driver_when_off_or_on_the_host_clock() {
    Process::for_each(
        &[("PREFILL_TRACE", "0"), ("PREFILL_TRACE_CLOCK", "host")],
        |(name, value)| Process::with_gpu().env(name, value),
        |_| {
            use_device(0);
            drop((open_chunk(), span!("s", stream = Stream::LEGACY)));
            flush();
            assert_eq!(gpu!("all_calls"), 0);
        },
        |_, finished| assert!(finished.warnings().is_empty() && !finished.trace().text.contains("cuda_ms")),
    );
}

#[test]
fn a_driver_that_lacks_a_symbol() {
    Process::for_each(
        &[("cuEventElapsedTime_v2", true), ("cuStreamGetId", false)],
        |(symbol, _)| Process::with_gpu_lacking(&[symbol]),
        |_| {
            use_device(0);
            drop((open_chunk(), span!("s", stream = Stream::LEGACY)));
        },
        |&(symbol, has_fallback), finished| {
            assert_eq!(finished.trace().one("s")["cuda_ms"].is_f64(), has_fallback);
            assert_eq!(finished.stderr.contains(symbol), !has_fallback);
        },
    );
}

#[test]
fn cudarc_streams_whose_context_is_not_current_or_is_dropped() {
    let finished = Process::with_gpu().run(|| {
        gpu!("engine 1");
        let contexts = [0, 1].map(|device| CudaContext::new(device).unwrap());
        let streams = [
            contexts[0].per_thread_stream(),
            contexts[0].new_stream().unwrap(),
            contexts[1].default_stream(),
        ];
        let unrelated = use_device(1);
        gpu!("stall cuEventQuery");
        gpu!("engine 0");
        for (index, stream) in streams.iter().enumerate() {
            drop((chunk!([Member::prefill("A", 0, 8)], stream), span!(&format!("s{index}"))));
            assert_eq!(gpu!("current_context"), unrelated);
        }
        gpu!("engine 1");
        drop((streams, contexts));
        gpu!("engine 0");
        gpu!("resume cuEventQuery");
    });
    let trace = finished.trace();
    assert_eq!(["s0", "s1", "s2"].map(|phase| trace.one(phase)["pt_device"].as_u64()), [None, None, Some(1)]);
    assert_eq!((trace.text.matches("cuda_ms").count(), trace.accounts()), (6, (6, 0)));
}
