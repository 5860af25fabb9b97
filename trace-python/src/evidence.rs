//! Feeds the recorder's counters with what only Python knows. `_evidence.py` asks PyTorch and Triton.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use smallvec::SmallVec;
use trace_runtime::__private::{Counter, count, monotonic_ns, set_other_interpreter_threads};

/// For `gc.callbacks`. It is native, so that no signal handler runs in it and loses its exception.
#[pyfunction]
pub(crate) fn time_collection(phase: &str, _info: &Bound<'_, PyAny>) {
    static STARTED_NS: AtomicU64 = AtomicU64::new(0);
    let now_ns = monotonic_ns();
    let started_ns = STARTED_NS.swap(if phase == "start" { now_ns } else { 0 }, Relaxed);
    if phase == "stop" && started_ns > 0 {
        count(Counter::GcNs, now_ns.saturating_sub(started_ns));
    }
}

#[pyfunction]
pub(crate) fn count_compiling(ns: u64) {
    count(Counter::CompileNs, ns);
}

#[pyfunction]
pub(crate) fn count_allocations(retries: u64, allocs: u64, frees: u64) {
    count(Counter::AllocRetries, retries);
    count(Counter::DeviceAllocs, allocs);
    count(Counter::DeviceFrees, frees);
}

/// Takes kernel ids. A thread that is still starting has none.
#[pyfunction]
pub(crate) fn set_other_threads(ids: &Bound<'_, PyAny>) -> PyResult<()> {
    let ids = ids.try_iter()?.map(|id| id?.extract::<Option<u32>>());
    set_other_interpreter_threads(ids.collect::<PyResult<SmallVec<[_; 16]>>>()?.into_iter().flatten());
    Ok(())
}
