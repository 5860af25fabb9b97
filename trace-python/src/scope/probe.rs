//! What an overlay inserts for a `[[probe]]`. It is called with no Python function in between, since it runs ten times
//! to a layer.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};
use trace_runtime::__private::schema::phase::is_collective;
use trace_runtime::__private::{SpanContext, is_active};

use super::describe::Details;
use super::fields::Fields;
use super::innermost::{self, Innermost};
use super::rules::Rules;
use super::{Plan, Scope};

/// A context manager that does nothing.
#[pyclass(module = "prefill_trace", frozen)]
struct Idle;

/// A built-in that takes any arguments and gives something false. Unlike a method, it need not be bound for each `with`.
fn do_nothing(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    PyString::new(py, "").getattr("format")
}

#[pymethods]
impl Idle {
    #[classattr]
    fn __enter__(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        do_nothing(py)
    }

    #[classattr]
    fn __exit__(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        do_nothing(py)
    }
}

fn shared_idle(py: Python<'_>) -> PyResult<Py<PyAny>> {
    static IDLE: PyOnceLock<Py<Idle>> = PyOnceLock::new();
    Ok(IDLE.get_or_try_init(py, || Py::new(py, Idle))?.clone_ref(py).into_any())
}

fn is_idle(innermost: &Innermost<'_>) -> bool {
    innermost.with_context(|context| context.is_some_and(SpanContext::is_idle))
}

/// `None` unless a probe here is sure to have nothing to do. One that has lambdas asks before it makes them.
#[pyfunction]
pub(crate) fn idle(py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
    if is_active() && !is_idle(&innermost::find(py)?) { Ok(None) } else { shared_idle(py).map(Some) }
}

/// `site` is a constant of the caller's code: the phase, and then what `Fields::Site` takes with `roots`.
///
/// A probe is `deferred` if it is not entered at once, or if its function can be suspended inside it.
#[pyfunction]
#[pyo3(signature = (
    site, roots=None, /, *, outermost=false, when=None, stream=None, after_chunk=false, between=None, deferred=false
))]
#[allow(clippy::too_many_arguments)]
pub(crate) fn probe(
    site: &Bound<'_, PyTuple>,
    roots: Option<Py<PyTuple>>,
    outermost: bool,
    when: Option<Py<PyAny>>,
    stream: Option<Py<PyAny>>,
    after_chunk: bool,
    between: Option<Py<PyTuple>>,
    deferred: bool,
) -> PyResult<Py<PyAny>> {
    let py = site.py();
    if !is_active() {
        return shared_idle(py);
    }
    let phase = site.get_item(0)?.cast_into::<PyString>()?;
    let innermost = if deferred { None } else { Some(innermost::find(py)?) };
    // These two have work to do outside a timed chunk.
    if innermost.as_ref().is_some_and(is_idle) && !after_chunk && !is_collective(phase.to_str()?) {
        return shared_idle(py);
    }
    let fields = roots.map(|roots| Fields::Site { site: site.clone().unbind(), roots });
    let details = Details { fields, stream, is_lazy: true };
    let rules = Rules { when, is_outermost: outermost, follows_chunk: after_chunk, between };
    let plan = Some(Plan::Span(phase.unbind(), details, rules));
    Ok(Py::new(py, Scope { plan, found: innermost.map(Innermost::unbind), ..Scope::default() })?.into_any())
}
