//! The functions by which the Python half makes scopes, and asks about the open ones.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use trace_runtime::__private::{SpanContext, is_active};

use super::describe::{Batch, Details, Watched};
use super::fields::Fields;
use super::innermost::{self, Keeper};
use super::rules::Rules;
use super::{ChunkHandle, Plan, Scope};
use crate::errors::contained_when_serving;

/// A handle to the caller's chunk. Spans that join it are children of the span open now.
#[pyfunction]
pub(crate) fn current_chunk(py: Python<'_>) -> PyResult<ChunkHandle> {
    Ok(ChunkHandle(innermost::find(py)?.with_context(|context| context.map(SpanContext::for_other_thread))))
}

#[pyfunction]
#[pyo3(signature = (phase, fields, stream, /))]
pub(crate) fn span(
    phase: &Bound<'_, PyString>,
    fields: Option<&Bound<'_, PyDict>>,
    stream: Option<Py<PyAny>>,
) -> PyResult<Py<Scope>> {
    static INERT: PyOnceLock<Py<Scope>> = PyOnceLock::new();
    let py = phase.py();
    if !is_active() {
        return Ok(INERT.get_or_try_init(py, || Py::new(py, Scope::default()))?.clone_ref(py));
    }
    let fields = fields.map(|fields| Fields::Values(fields.clone().unbind()));
    let details = Details { fields, stream, is_lazy: false };
    Py::new(py, Scope::planned(Plan::Span(phase.clone().unbind(), details, Rules::default())))
}

/// Whether the caller is inside a chunk, timed or not.
#[pyfunction]
pub(crate) fn is_in_step(py: Python<'_>) -> PyResult<bool> {
    Ok(innermost::find(py)?.scopes().any(|scope| scope.borrow().is_step))
}

#[pyfunction]
#[pyo3(signature = (members, fields, stream, when, groups, is_lazy, modules=None))]
pub(crate) fn chunk(
    members: Py<PyAny>,
    fields: Option<Py<PyDict>>,
    stream: Option<Py<PyAny>>,
    when: Option<Py<PyAny>>,
    groups: Option<Py<PyDict>>,
    is_lazy: bool,
    modules: Option<Py<PyAny>>,
) -> Scope {
    let details = Details {
        fields: fields.map(if is_lazy { Fields::Lambdas } else { Fields::Values }),
        stream,
        is_lazy,
    };
    Scope::planned(Plan::Chunk(Box::new(Batch { members, when, groups, modules }), details))
}

#[pyfunction]
pub(crate) fn watch(phase: Py<PyString>, is_startup: bool, groups: Option<Py<PyDict>>) -> Scope {
    Scope::planned(Plan::Watch(Watched { phase, is_startup, groups }))
}

#[pyfunction]
pub(crate) fn execution() -> Scope {
    Scope::planned(Plan::Execution)
}

/// Opens a chunk that the innermost execution closes, and ends that execution's earlier one.
#[pyfunction]
pub(crate) fn begin(chunk: &Bound<'_, PyAny>) -> PyResult<()> {
    if !is_active() {
        return Ok(());
    }
    // Under torch.compile it is a `nullcontext`, and there is nothing to open.
    let Ok(chunk) = chunk.cast::<Scope>() else { return Ok(()) };
    let py = chunk.py();
    let execution = innermost::find(py)?.scopes().find(|scope| scope.borrow().is_execution);
    let execution = execution.ok_or_else(|| {
        PyRuntimeError::new_err(
            "nothing would close this chunk; decorate the function with @execution, or use `with chunk(...)`",
        )
    });
    let Some(execution) = contained_when_serving(py, "`begin`", execution)? else { return Ok(()) };
    let earlier = execution.borrow_mut().begun.replace(chunk.clone().unbind());
    if let Some(earlier) = earlier {
        Scope::finish(earlier.bind(py), false)?;
    }
    Scope::open(chunk, None, || Ok(Keeper::of(execution.borrow().links.generator)))
}
