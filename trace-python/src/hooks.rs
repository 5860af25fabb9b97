//! Calls into the Python half of the package, which knows about PyTorch and about exiting.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use trace_runtime::Stream;

use crate::values::{self, contained};

struct Hooks {
    prepare_process: Py<PyAny>,
    current_stream: Py<PyAny>,
}

static HOOKS: PyOnceLock<Hooks> = PyOnceLock::new();

#[pyfunction]
pub(crate) fn set_hooks(py: Python<'_>, prepare_process: Py<PyAny>, current_stream: Py<PyAny>) {
    HOOKS.get_or_init(py, || Hooks { prepare_process, current_stream });
}

/// Runs before anything that could open this process's file.
pub(crate) fn prepare_process(py: Python<'_>) -> PyResult<()> {
    let Some(hooks) = HOOKS.get(py) else { return Ok(()) };
    contained(py, "finding the rank", "", hooks.prepare_process.call0(py)).map(drop)
}

pub(crate) fn current_stream(py: Python<'_>) -> PyResult<Option<Stream>> {
    let Some(hooks) = HOOKS.get(py) else { return Ok(None) };
    let stream = hooks.current_stream.bind(py).call0().and_then(|stream| values::stream(&stream));
    Ok(contained(py, "finding PyTorch's current stream", "", stream)?.flatten())
}
