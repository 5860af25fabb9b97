//! `prefill_trace._native`: the Rust recorder, for Python. The package around it adds the
//! `torch.compile` guard, which has to be Python.
//!
//! `scope` is the context manager behind spans and chunks. It uses `values` to convert fields, `hooks` to
//! ask PyTorch for the rank and the stream, and `errors` to keep its failures from the engine. `requests`
//! and `engine` write the rows that belong to no chunk, and `evidence` counts what pauses one. `capture` has a
//! chunk profiled when `prefill-trace capture` asks.

mod capture;
mod engine;
mod errors;
mod evidence;
mod hooks;
mod requests;
mod scope;
mod thread_exit;
mod values;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use std::time::Duration;

    use pyo3::prelude::*;
    use trace_runtime::__private as runtime;

    #[pymodule_export]
    use crate::capture::{start_ranges, stop_ranges};
    #[pymodule_export]
    use crate::engine::{describe_engine, engine_probe};
    #[pymodule_export]
    use crate::evidence::{count_allocations, count_compiling, set_other_threads, time_collection};
    #[pymodule_export]
    use crate::hooks::set_hooks;
    #[pymodule_export]
    use crate::requests::{request, request_probe};
    #[pymodule_export]
    use crate::scope::describe::{note, notes};
    #[pymodule_export]
    use crate::scope::functions::{begin, chunk, current_chunk, execution, is_in_step, span, watch};
    #[pymodule_export]
    use crate::scope::graph::{graph, marks_graphs};
    #[pymodule_export]
    use crate::scope::probe::{idle, probe};
    #[pymodule_export]
    use crate::scope::timed::timed;
    #[pymodule_export]
    use crate::scope::{ChunkHandle, Scope};

    /// Python takes longer than this to get any work to the driver, so spans that are closer can share an event.
    const SHARING_WINDOW_NS: u64 = 1000;

    #[pymodule_init]
    fn prepare(module: &Bound<'_, PyModule>) -> PyResult<()> {
        runtime::declare_can_capture();
        runtime::set_sharing_window(SHARING_WINDOW_NS);
        crate::scope::innermost::prepare(module.py())?;
        crate::errors::origin::prepare(module.py())
    }

    #[pyfunction]
    fn announce_process() {
        runtime::announce_process();
    }

    /// Calls a function of ours, and keeps its errors from the engine.
    #[pyfunction]
    fn contained(what: &str, function: &Bound<'_, PyAny>) -> PyResult<Option<Py<PyAny>>> {
        crate::errors::contained(function.py(), what, "", function.call0().map(Bound::unbind))
    }

    #[pyfunction]
    fn warn(message: &str) {
        runtime::warn(message);
    }

    #[pyfunction]
    fn is_active() -> bool {
        runtime::is_active()
    }

    #[pyfunction]
    fn flush(py: Python<'_>, timeout: f64) -> bool {
        let timeout = Duration::try_from_secs_f64(timeout.max(0.0)).unwrap_or(Duration::MAX);
        py.detach(|| trace_runtime::flush(timeout))
    }

    #[pyfunction]
    fn close() {
        runtime::close_all();
    }

    #[pyfunction]
    fn set_rank(py: Python<'_>, rank: u32) -> PyResult<()> {
        prepare_to_announce(py)?;
        trace_runtime::set_rank(rank);
        Ok(())
    }

    /// Declaring a rank opens its file. `is_active` is not used here, since it would freeze the settings.
    fn prepare_to_announce(py: Python<'_>) -> PyResult<()> {
        if runtime::switched_on().unwrap_or(false) { crate::hooks::prepare_process(py) } else { Ok(()) }
    }

    #[pyfunction]
    fn set_world_size(world_size: u32) {
        trace_runtime::set_world_size(world_size);
    }

    #[pyfunction]
    fn set_group_rank(py: Python<'_>, group: &str, position: u32) -> PyResult<()> {
        prepare_to_announce(py)?;
        trace_runtime::set_group_rank(group, position);
        Ok(())
    }

    #[pyfunction]
    fn set_detected_rank(rank: u32, world_size: u32) {
        runtime::set_detected_rank(rank, world_size);
    }

    #[pyfunction]
    fn declare_overlay(hash: &str, probes: Vec<String>, unfit: Vec<String>) {
        runtime::declare_overlay(hash, probes, unfit);
    }

    #[pyfunction]
    fn declare_compiled_away(phase: &str) {
        runtime::declare_compiled_away(phase);
        if phase == runtime::schema::phase::CHUNK_TOTAL && runtime::is_active() {
            crate::errors::warn_once(
                phase,
                "torch.compile compiled a chunk away, so that step is not recorded; open the chunk outside \
                 the compiled function",
            );
        }
    }
}
