//! Asks the driver what its documentation leaves open.

use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Result, anyhow};
use cudarc::driver::{CudaContext, CudaEvent, result, sys};
use trace_runtime::__private::monotonic_ns;

use super::finding::{Finding, Status};
use super::gpu::{Gpu, context_id, elapsed_ms, ns_between};

fn fired_event(gpu: &Gpu, stream: &cudarc::driver::CudaStream) -> Result<CudaEvent> {
    let event = gpu.event()?;
    gpu.record(&event, stream)?;
    event.synchronize()?;
    Ok(event)
}

/// Which calls, from a thread in the default mode, break another thread's global capture.
pub(super) fn calls_during_capture(gpu: &Gpu) -> Result<Finding> {
    let event = fired_event(gpu, &gpu.side)?;
    let context = &gpu.context;
    let to_destroy = result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)? as usize;
    // SAFETY: each call gets live handles, or a valid place to write to. Only its effect matters.
    let calls: [(&str, &(dyn Fn() + Sync)); 4] = [
        ("query", &|| _ = unsafe { sys::cuEventQuery(event.cu_event()) }),
        ("elapsed time", &|| _ = elapsed_ms(event.cu_event(), event.cu_event())),
        ("create", &|| _ = unsafe { sys::cuEventCreate(&mut null_mut(), 0) }),
        ("destroy", &|| _ = unsafe { sys::cuEventDestroy_v2(to_destroy as _) }),
    ];
    let mut breaking = Vec::new();
    for (name, call) in calls {
        let call_on_another_thread = || {
            let joined =
                std::thread::scope(|scope| scope.spawn(|| context.bind_to_thread().map(|()| call())).join());
            Ok(joined.map_err(|_| anyhow!("the call panicked"))??)
        };
        if gpu.capture(call_on_another_thread)?.is_err() {
            breaking.push(name);
        }
    }
    let list = if breaking.is_empty() { "none".into() } else { breaking.join(", ") };
    let detail = format!("event calls that break another thread's capture in the default mode: {list}");
    Ok(Finding::new(Status::Measured, detail).with("breaking", breaking))
}

pub(super) fn elapsed_across_streams_and_contexts(gpu: &Gpu) -> Result<Finding> {
    let earlier = fired_event(gpu, &gpu.main)?;
    let later = fired_event(gpu, &gpu.side)?;
    let is_signed = elapsed_ms(later.cu_event(), earlier.cu_event()).is_ok_and(|ms| ms < 0.0);
    // A device in exclusive mode has no second context to give.
    let across_contexts = match gpu.elapsed_to_another_context(&earlier) {
        Ok(Ok(_)) => "a number".into(),
        Ok(Err(code)) => format!("error {code}"),
        Err(error) => format!("not checked ({error})"),
    };
    let across_streams =
        if is_signed { "can be negative" } else { "is never negative, which cuda_start_ns needs" };
    let detail =
        format!("elapsed time across streams {across_streams}; across contexts it is {across_contexts}");
    Ok(Finding::judged(is_signed, detail).with("signed", is_signed).with("across_contexts", across_contexts))
}

/// An event, and when it fired by the host's clock.
struct ClockReading {
    event: CudaEvent,
    host_ns: f64,
    error_ns: u64,
}

/// The most exact of many tries.
fn read_clocks(gpu: &Gpu) -> Result<ClockReading> {
    let mut readings = Vec::new();
    for _ in 0..50 {
        let event = gpu.event()?;
        let before = monotonic_ns();
        gpu.record(&event, &gpu.main)?;
        while !event.try_is_complete()? {}
        let after = monotonic_ns();
        readings.push(ClockReading {
            event,
            host_ns: before.midpoint(after) as f64,
            error_ns: (after - before) / 2,
        });
    }
    readings.into_iter().min_by_key(|reading| reading.error_ns).ok_or_else(|| anyhow!("no event fired"))
}

pub(super) fn clock_drift(gpu: &Gpu) -> Result<Finding> {
    const ASSUMED_PPM: f64 = 100.0;
    let first = read_clocks(gpu)?;
    std::thread::sleep(Duration::from_secs(2));
    let last = read_clocks(gpu)?;
    let host_ns = last.host_ns - first.host_ns;
    let ppm = (ns_between(&first.event, &last.event)? / host_ns - 1.0) * 1e6;
    let error_ppm = (first.error_ns + last.error_ns) as f64 / host_ns * 1e6;
    let detail = format!(
        "the GPU's clock gains {ppm:+.1} +- {error_ppm:.1} ppm; error bounds assume at most {ASSUMED_PPM}"
    );
    Ok(Finding::judged(ppm.abs() - error_ppm <= ASSUMED_PPM, detail)
        .with("ppm", ppm)
        .with("error_ppm", error_ppm))
}

/// The poller relies on a reset context having a new id, to keep away from its old events.
pub(super) fn context_reset(device: u16) -> Result<Finding> {
    let id_of_a_fresh_context = || context_id(&*CudaContext::new(device.into())?);
    let is_new = id_of_a_fresh_context()? != id_of_a_fresh_context()?;
    let detail =
        if is_new { "gets a new id" } else { "keeps its id, so do not reset a device while tracing" };
    Ok(Finding::judged(is_new, format!("a primary context that is made again {detail}")))
}
