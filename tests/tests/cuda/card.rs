//! The card's clock in each chunk's evidence, and what an unsampled chunk costs the GPU.

use serde_json::json;
use testkit::{Process, eventually, gpu};
use trace_runtime::{Member, chunk};

use crate::*;

/// It lasts until the clock has been read once from start to end.
fn chunk_with_a_reading(stream: usize) {
    let _chunk = chunk!([Member::prefill("A", 0, 8)], stream = raw(stream));
    let before = gpu!("clock_readings");
    eventually(|| gpu!("clock_readings") >= before + 2);
}

#[test]
fn a_chunk_has_the_clock_and_the_reasons_of_its_own_card() {
    let finished = Process::with_gpu().run(|| {
        gpu!("throttle 1 900 32");
        use_device(1);
        chunk_with_a_reading(gpu!("stream"));
        flush();
    });
    let trace = finished.trace();
    let evidence = trace.one("trace.chunk");
    assert_eq!(json!([evidence["sm_mhz"], evidence["clock_reasons"]]), json!([900, 32]));
}

#[test]
fn without_nvml_or_while_it_hangs_a_chunk_only_lacks_its_clock() {
    Process::for_each(
        &["nvmlInit_v2", "nvmlDeviceGetClockInfo", "cuDeviceGetUuid_v2", "hang"],
        |&case| if case == "hang" { Process::with_gpu() } else { Process::with_gpu_lacking(&[case]) },
        |&case| {
            gpu!("hang_nvml");
            use_device(0);
            let stream = gpu!("stream");
            let chunk = chunk!([Member::prefill("A", 0, 8)], stream = raw(stream));
            eventually(|| case != "hang" || gpu!("clock_readings") > 0);
            kernel("k", stream, 100);
            drop(chunk);
            flush();
        },
        |_, finished| {
            let trace = finished.trace();
            assert_eq!((trace.accounts(), &*finished.stderr), ((2, 0), ""));
            assert!(
                trace.one("trace.chunk")["sm_mhz"].is_null() && trace.one("trace.chunk")["cpu_ms"].is_f64()
            );
        },
    );
}

#[test]
fn an_unsampled_chunk_keeps_its_gpu_time_for_one_pair_of_events() {
    let finished = Process::with_gpu().env("PREFILL_TRACE_SAMPLE", "0").run(|| {
        use_device(0);
        let stream = gpu!("stream");
        back_to_back(stream, || {
            let _chunk = chunk!([Member::prefill("A", 4, 8)], stream = raw(stream));
            (0..5).for_each(|_| kernel("k", stream, 1000));
        });
        assert_eq!(gpu!("calls cuEventRecord"), 2);
        flush();
    });
    let trace = finished.trace();
    let total = &trace.one("trace.chunk")["unsampled"];
    assert_cuda_ms(total, 5.0);
    assert_eq!((trace.accounts(), &total["members"][0]["prefix_tokens"]), ((0, 0), &json!(4)));
}
