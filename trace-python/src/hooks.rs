//! Calls into the Python half of the package, which knows about PyTorch and about exiting.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict};
use trace_runtime::__private::CaptureRequest;
use trace_runtime::Stream;

use crate::errors::contained;
use crate::values;

struct Hooks {
    prepare_process: Py<PyAny>,
    current_stream: Py<PyAny>,
    before_chunk: Py<PyAny>,
    after_chunk: Py<PyAny>,
    capture: Py<PyAny>,
    modules: Py<PyDict>,
}

/// What warnings call it.
const EVIDENCE: &str = "counting compiles and allocations";

static HOOKS: PyOnceLock<Hooks> = PyOnceLock::new();

#[pyfunction]
pub(crate) fn set_hooks(
    py: Python<'_>,
    prepare_process: Py<PyAny>,
    current_stream: Py<PyAny>,
    before_chunk: Py<PyAny>,
    after_chunk: Py<PyAny>,
    capture: Py<PyAny>,
) -> PyResult<()> {
    let modules = py.import("sys")?.getattr("modules")?.cast_into()?.unbind();
    HOOKS.get_or_init(py, || Hooks {
        prepare_process,
        current_stream,
        before_chunk,
        after_chunk,
        capture,
        modules,
    });
    Ok(())
}

/// Runs before anything that could open this process's file.
pub(crate) fn prepare_process(py: Python<'_>) -> PyResult<()> {
    let Some(hooks) = HOOKS.get(py) else { return Ok(()) };
    contained(py, "finding the rank", "", hooks.prepare_process.call0(py)).map(drop)
}

/// Brings the recorder's counters up to date, for a timed chunk that is about to start.
pub(crate) fn before_chunk(py: Python<'_>) -> PyResult<()> {
    let Some(hooks) = HOOKS.get(py) else { return Ok(()) };
    contained(py, EVIDENCE, "", hooks.before_chunk.call0(py)).map(drop)
}

/// The same for one that is about to end.
pub(crate) fn after_chunk(py: Python<'_>) -> PyResult<()> {
    let Some(hooks) = HOOKS.get(py) else { return Ok(()) };
    contained(py, EVIDENCE, "", hooks.after_chunk.call0(py)).map(drop)
}

/// `_capture.before_chunk`.
pub(crate) fn capture(py: Python<'_>, request: Option<CaptureRequest>) -> PyResult<Bound<'_, PyAny>> {
    let Some(hooks) = HOOKS.get(py) else { return Ok(py.None().into_bound(py)) };
    let timed =
        request.map(|request| (request.dir.into_os_string(), request.version, request.rank, request.step));
    hooks.capture.bind(py).call1((timed,))
}

pub(crate) fn current_stream(py: Python<'_>) -> PyResult<Option<Stream>> {
    let Some(hooks) = HOOKS.get(py).filter(|hooks| may_use_cuda(hooks.modules.bind(py))) else {
        return Ok(None);
    };
    let stream = hooks.current_stream.bind(py).call0().and_then(|stream| values::stream(&stream));
    Ok(contained(py, "finding PyTorch's current stream", "", stream)?.flatten())
}

/// Spares a CPU engine the call into Python. If PyTorch renames its flag, the call is made.
fn may_use_cuda(modules: &Bound<'_, PyDict>) -> bool {
    static CUDA_GLOBALS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = modules.py();
    let globals = CUDA_GLOBALS.get(py).or_else(|| {
        let cuda = modules.get_item(intern!(py, "torch.cuda")).ok()??;
        let globals = cuda.getattr(intern!(py, "__dict__")).ok()?.cast_into().ok()?;
        Some(CUDA_GLOBALS.get_or_init(py, || globals.unbind()))
    });
    let Some(globals) = globals else { return false };
    let flag = globals.bind(py).get_item(intern!(py, "_initialized"));
    !flag.is_ok_and(|flag| flag.is_some_and(|flag| flag.is(&*PyBool::new(py, false))))
}
