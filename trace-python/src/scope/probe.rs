//! What an overlay inserts for a `[[probe]]`, which is `with idle() or probe(phase, name, lambda, ...)`.
//!
//! These are called with no Python function in between, since they run ten times to a layer.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};
use trace_runtime::__private::{SpanContext, is_active};

use super::describe::{Details, Fields};
use super::rules::Rules;
use super::{Plan, Scope, innermost};

/// A context manager that does nothing.
#[pyclass(module = "prefill_trace", frozen)]
pub(crate) struct Idle;

#[pymethods]
impl Idle {
    fn __enter__(&self) {}

    fn __exit__(&self, _kind: &Bound<'_, PyAny>, _error: &Bound<'_, PyAny>, _traceback: &Bound<'_, PyAny>) {}
}

/// `None` unless a probe here is sure to have nothing to do.
#[pyfunction]
pub(crate) fn idle(py: Python<'_>) -> PyResult<Option<&Py<Idle>>> {
    static IDLE: PyOnceLock<Py<Idle>> = PyOnceLock::new();
    if is_active() && !innermost::find(py)?.with_context(|context| context.is_some_and(SpanContext::is_idle))
    {
        return Ok(None);
    }
    IDLE.get_or_try_init(py, || Py::new(py, Idle)).map(Some)
}

/// `fields` has each name and then its lambda. The builder knows whether the caller is a generator, which is slow to
/// find out here.
#[pyfunction]
#[pyo3(signature = (
    phase, /, *fields, outermost=false, when=None, stream=None, after_chunk=false, between=None, in_generator=false
))]
#[allow(clippy::too_many_arguments)]
pub(crate) fn probe(
    phase: Py<PyString>,
    fields: Py<PyTuple>,
    outermost: bool,
    when: Option<Py<PyAny>>,
    stream: Option<Py<PyAny>>,
    after_chunk: bool,
    between: Option<Py<PyTuple>>,
    in_generator: bool,
) -> Scope {
    let details = Details { fields: Some(Fields::Pairs(fields)), stream, is_lazy: true };
    let rules = Rules { when, is_outermost: outermost, follows_chunk: after_chunk, between };
    Scope { is_in_plain_function: !in_generator, ..Scope::planned(Plan::Span(phase, details, rules)) }
}
