//! The CUDA clock against the driver double. Each test is named after the hazard that it guards
//! against, and fails on any call that the recorder must never make.

mod capture;
mod card;
mod clock;
mod events;
mod failure;
mod loading;
mod marks;
mod marks_failing;
mod sharing;
mod the_double;

use std::time::Duration;

use serde_json::Value;
use testkit::{Trace, gpu, trace_dir};
use trace_runtime::{Chunk, Member, Stream, span};

/// Makes a context on `device` current, and returns it.
fn use_device(device: u32) -> usize {
    let context = gpu!("context {device}");
    gpu!("bind {context}");
    context
}

fn raw(handle: usize) -> Stream {
    unsafe { Stream::from_raw(handle) }
}

/// A chunk with no stream, so that only the test's own spans use events.
fn open_chunk() -> Chunk {
    trace_runtime::chunk([Member::prefill("A", 0, 8)])
}

/// A span around a kernel.
fn kernel(phase: &str, stream: usize, microseconds: u64) {
    let _span = span!(phase, stream = raw(stream));
    gpu!("work {stream} {}", microseconds * 1000);
}

/// Captures what `work` launches in the strictest mode, and returns the graph.
fn capture(stream: usize, work: impl FnOnce()) -> usize {
    gpu!("begin_capture {stream} 0");
    work();
    gpu!("end_capture {stream}")
}

fn replay(graph: usize, stream: usize) {
    let _span = span!("graph.replay", stream = raw(stream));
    gpu!("replay {graph} {stream}");
}

fn flush() {
    assert!(trace_runtime::flush(Duration::from_secs(60)));
}

fn so_far() -> Trace {
    Trace::read(&trace_dir())
}

#[track_caller]
fn assert_cuda_ms(row: &Value, expected: f64) {
    let measured = row["cuda_ms"].as_f64().unwrap_or_else(|| panic!("no cuda_ms in {row}"));
    assert!((measured - expected).abs() <= 0.001, "{row}");
}

/// Queues `work` behind a frozen stream, so that no time passes on it between launches.
fn back_to_back(stream: usize, work: impl FnOnce()) {
    gpu!("freeze {stream}");
    work();
    gpu!("thaw {stream}");
}
