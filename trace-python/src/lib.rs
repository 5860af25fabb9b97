//! `prefill_trace._native`: the Rust recorder, for Python. The package around it adds the
//! `torch.compile` guard, which has to be Python.

mod context;
mod describe;
mod hooks;
mod scope;
mod values;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use std::time::Duration;

    use pyo3::prelude::*;
    use trace_runtime::__private as runtime;

    #[pymodule_export]
    use crate::describe::{note, notes};
    #[pymodule_export]
    use crate::hooks::set_hooks;
    #[pymodule_export]
    use crate::scope::{ChunkHandle, Scope, begin, chunk, current_chunk, execution, span, timed};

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
    fn set_rank(rank: u32) {
        trace_runtime::set_rank(rank);
    }

    #[pyfunction]
    fn set_world_size(world_size: u32) {
        trace_runtime::set_world_size(world_size);
    }

    #[pyfunction]
    fn set_group_rank(group: &str, position: u32) {
        trace_runtime::set_group_rank(group, position);
    }

    #[pyfunction]
    fn set_detected_rank(rank: u32, world_size: u32) {
        runtime::set_detected_rank(rank, world_size);
    }

    #[pyfunction]
    fn declare_overlay(hash: &str, probes: Vec<String>) {
        runtime::declare_overlay(hash, probes);
    }

    #[pyfunction]
    fn declare_compiled_away(phase: &str) {
        runtime::declare_compiled_away(phase);
        if phase == "chunk.total" && runtime::is_active() {
            crate::values::warn_once(
                phase,
                "torch.compile compiled a chunk away, so that step is not recorded; open the chunk outside \
                 the compiled function",
            );
        }
    }
}
