//! The wrapper that an overlay puts around one callee, as in `timed(f, probe(("f",)))(x)`.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use trace_runtime::__private::is_active;

use super::Scope;
use super::innermost::Keeper;

/// Calls a function inside a scope. Being native, it adds no frame to the stack.
#[pyclass(module = "prefill_trace", frozen)]
struct Timed {
    callee: Py<PyAny>,
    scope: Py<Scope>,
}

#[pymethods]
impl Timed {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let scope = self.scope.bind(args.py());
        // What was innermost may have changed, since a call can have several of these.
        let found = scope.borrow_mut().found.take();
        Scope::open(scope, None, || Ok(if found.is_some() { Keeper::Thread } else { Keeper::Context }))?;
        let result = self.callee.bind(args.py()).call(args, kwargs);
        Scope::close(scope, result.is_err())?;
        result
    }
}

#[pyfunction]
pub(crate) fn timed(callee: Py<PyAny>, scope: Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    if !is_active() {
        return Ok(callee);
    }
    let py = scope.py();
    let Ok(scope) = scope.cast_into::<Scope>() else { return Ok(callee) };
    Ok(Py::new(py, Timed { callee, scope: scope.unbind() })?.into_any())
}
