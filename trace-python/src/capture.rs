//! Our part in a kernel capture: it asks `_capture.py` whether to profile a chunk, and shows spans as the
//! profiler's ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;

use pyo3::prelude::*;
use trace_runtime::__private::ChunkBuilder;
use trace_runtime::__private::schema::{capture, key};

use crate::errors::contained;
use crate::hooks;

/// What warnings call it.
const CAPTURING: &str = "capturing kernels";

/// Until a request has come, no chunk calls into Python.
static WAS_REQUESTED: AtomicBool = AtomicBool::new(false);
/// Whether `PROFILER` holds one. It is all that a span looks at.
static IS_PROFILING: AtomicBool = AtomicBool::new(false);

struct Profiler {
    /// It records only this one.
    thread: ThreadId,
    enter_range: Py<PyAny>,
    /// PyTorch's handles, by number. Dropping one ends its range.
    open_ranges: BTreeMap<u64, Py<PyAny>>,
    phases: BTreeSet<String>,
}

/// It is only locked with the GIL held, and never across a call.
fn profiler() -> MutexGuard<'static, Option<Profiler>> {
    static PROFILER: Mutex<Option<Profiler>> = Mutex::new(None);
    PROFILER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What stops the profiler that a chunk has started.
pub(crate) struct Profiled(Py<PyAny>);

impl Profiled {
    /// The error is the engine's own, as from a signal.
    pub(crate) fn stop(self, py: Python<'_>) -> PyResult<()> {
        contained(py, CAPTURING, "", self.0.call0(py)).map(drop)
    }
}

/// Starts the profiler if this chunk is to be captured, and marks the chunk if a capture slows it.
pub(crate) fn before_chunk(
    py: Python<'_>,
    chunk: &mut ChunkBuilder,
    is_timed: bool,
) -> PyResult<Option<Profiled>> {
    let request = if is_timed { chunk.capture_request(WAS_REQUESTED.load(Relaxed)) } else { None };
    if request.is_none() && !IS_PROFILING.load(Relaxed) {
        return Ok(None);
    }
    WAS_REQUESTED.store(true, Relaxed);
    let answer = hooks::capture(py, request).and_then(|answer| answer.extract::<(bool, Option<Py<PyAny>>)>());
    let (is_delayed, stop) = contained(py, CAPTURING, "", answer)?.unwrap_or((true, None));
    if IS_PROFILING.load(Relaxed) {
        chunk.field(key::PT_CAPTURE, capture::PROFILED);
    } else if is_delayed {
        chunk.field(key::PT_CAPTURE, capture::DELAYED);
    }
    Ok(stop.map(Profiled))
}

/// A span as the profiler sees it. Dropping it ends it.
pub(crate) struct Range(u64);

impl Range {
    /// `None` unless this thread is being profiled.
    #[inline(always)]
    pub(crate) fn open(py: Python<'_>, phase: &str) -> Option<Self> {
        if IS_PROFILING.load(Relaxed) { Self::open_in_profiler(py, phase) } else { None }
    }

    #[cold]
    fn open_in_profiler(py: Python<'_>, phase: &str) -> Option<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let thread = std::thread::current().id();
        let enter =
            profiler().as_ref().filter(|profiler| profiler.thread == thread)?.enter_range.clone_ref(py);
        // PyTorch writes names into its JSON unescaped.
        let name = phase.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_");
        // It is native, so no signal handler runs in it, and any error is ours.
        let handle = contained(py, CAPTURING, "", enter.call1(py, (&name,))).ok()??;
        let number = OPENED.fetch_add(1, Relaxed);
        let mut profiler = profiler();
        let profiler = profiler.as_mut()?;
        profiler.open_ranges.insert(number, handle);
        profiler.phases.insert(name);
        Some(Self(number))
    }
}

impl Drop for Range {
    #[cold]
    fn drop(&mut self) {
        let handle = profiler().as_mut().and_then(|profiler| profiler.open_ranges.remove(&self.0));
        drop(handle);
    }
}

/// From now on this thread's spans call `enter_range` with their phase.
#[pyfunction]
pub(crate) fn start_ranges(enter_range: Py<PyAny>) {
    let thread = std::thread::current().id();
    *profiler() =
        Some(Profiler { thread, enter_range, open_ranges: BTreeMap::new(), phases: BTreeSet::new() });
    IS_PROFILING.store(true, Relaxed);
}

/// Returns the names that the ranges had. It ends the open ones, since a range must not outlive its profiler.
#[pyfunction]
pub(crate) fn stop_ranges() -> Vec<String> {
    IS_PROFILING.store(false, Relaxed);
    let Some(stopped) = profiler().take() else { return Vec::new() };
    stopped.open_ranges.into_values().rev().for_each(drop);
    stopped.phases.into_iter().collect()
}
