use testkit::{Process, Trace, gpu};
use trace_runtime::{note, span};

use crate::*;

/// A span, and a note of when its start event really fires.
fn located_span(index: u64, stream: usize, work_ns: u64) {
    let _span = span!("s", index, stream = raw(stream));
    note!("truth", index, fires_ns = gpu!("busy_until {stream}"));
    gpu!("work {stream} {work_ns}");
}

/// Checks every span against its device's latest `trace.clock`, and returns those bounds.
fn assert_within_bounds(trace: &Trace) -> Vec<u64> {
    let truths = trace.all("truth");
    let mut bounds = Vec::new();
    let mut published = [None; 2];
    for row in &trace.rows {
        let number = |key: &str| row[key].as_u64();
        if row["phase"] == "trace.clock" {
            published[number("device").unwrap() as usize] = number("error_ns");
        } else if row["phase"] == "s" {
            let truth = truths[number("index").unwrap() as usize]["fires_ns"].as_u64().unwrap();
            let bound = published[number("pt_device").unwrap_or(0) as usize].unwrap();
            let error = number("cuda_start_ns").unwrap().abs_diff(truth);
            assert!(error <= bound, "off by {error} ns with a bound of {bound} ns: {row}");
            bounds.push(bound);
        }
    }
    assert_eq!(bounds.len(), truths.len());
    bounds.sort();
    bounds
}

#[test]
fn a_day_of_drift_at_100_ppm() {
    let finished = Process::with_simulated_time().run(|| {
        gpu!("drift 0 100");
        gpu!("drift 1 -100");
        let streams = [0, 1].map(|device| (use_device(device), gpu!("stream")).1);
        let _chunk = open_chunk();
        let mut simulated_ms = 0u64;
        let mut index = 0;
        for pause_ms in [3, 240, 700, 990, 1_500, 600_000].into_iter().cycle() {
            gpu!("advance {}", pause_ms * 1_000_000);
            for stream in streams {
                located_span(index, stream, 1_000_000);
                index += 1;
            }
            gpu!("advance 2000000");
            flush();
            simulated_ms += pause_ms;
            if simulated_ms > 24 * 3600 * 1000 {
                break;
            }
        }
    });
    let bounds = assert_within_bounds(&finished.trace());
    // An anchor that was never renewed would be seconds off by the end.
    assert!(bounds[bounds.len() / 2] < 1_000_000, "{bounds:?}");
}

#[test]
fn an_anchor_that_fires_late_or_never() {
    Process::for_each(
        &[150_000u64, 5_000_000, 3_600_000_000_000],
        |_| Process::with_gpu(),
        |delay_ns| {
            gpu!("delay_anchors {delay_ns}");
            use_device(0);
            let stream = gpu!("stream");
            let _chunk = open_chunk();
            (0..20).for_each(|index| located_span(index, stream, 2_000_000));
            flush();
        },
        |_, finished| assert_eq!(assert_within_bounds(&finished.trace()).len(), 20),
    );
}

#[test]
fn float32_steps_in_a_span_far_from_its_anchor() {
    let finished = Process::with_simulated_time().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let _chunk = open_chunk();
        gpu!("work {stream} 1000000000000");
        located_span(0, stream, 7_000);
        gpu!("advance 7200000000000");
        flush();
    });
    assert_cuda_ms(finished.trace().one("s"), 0.007);
    assert_within_bounds(&finished.trace());
}

#[test]
fn a_host_that_lags_and_work_on_an_unjoined_stream() {
    let finished = Process::with_simulated_time().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let side = gpu!("stream");
        let _chunk = open_chunk();
        let lagging = span!("lagging", stream = raw(stream));
        gpu!("advance 10000000000");
        gpu!("work {side} 3600000000000");
        drop(lagging);
        flush();
    });
    let cuda_ms = finished.trace().one("lagging")["cuda_ms"].as_f64().unwrap();
    assert!((10_000.0..3_600_000.0).contains(&cuda_ms));
}
