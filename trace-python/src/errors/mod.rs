//! Keeps the errors of this package, and of a recipe's expressions, from reaching the engine. The engine's
//! own exceptions always pass through; `origin` tells the two apart.

pub(crate) mod origin;

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use trace_runtime::__private::{is_serving, warn};

use origin::{Origin, is_from_engine, origin};

fn warned() -> MutexGuard<'static, BTreeSet<String>> {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    WARNED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn warn_once(key: &str, message: impl std::fmt::Display) {
    if warned().insert(key.into()) {
        warn(message);
    }
}

/// Turns an error of ours, or of a recipe, into `None` and a warning that is given once.
pub(crate) fn contained<T>(
    py: Python<'_>,
    what: &str,
    phase: &str,
    result: PyResult<T>,
) -> PyResult<Option<T>> {
    let error = match result {
        Err(error) if !is_from_engine(py, &error) => error,
        result => return result.map(Some),
    };
    let subject = if phase.is_empty() { what.into() } else { format!("`{what}` of {phase}") };
    if !warned().contains(&subject) {
        // `str` can run a pending signal handler, whose exception must reach the engine.
        let text = error.value(py).str().map(|text| text.to_string_lossy().into_owned());
        let text = or_else(py, text, || Ok(String::new()))?;
        let cause = format!("{}: {}", error.get_type(py).name()?, text.replace('\n', " "));
        warn_once(&subject, format_args!("{subject} failed, so it is left out (said once): {cause}"));
    }
    Ok(None)
}

/// A mistake in using the API raises in strict mode. Serve mode never raises, and leaves the thing out.
pub(crate) fn contained_when_serving<T>(
    py: Python<'_>,
    what: &str,
    result: PyResult<T>,
) -> PyResult<Option<T>> {
    match result {
        Err(error) if is_serving() => contained(py, what, "", Err(error)),
        result => result.map(Some),
    }
}

/// Like `Result::or_else`, but the engine's own exception is never replaced.
pub(crate) fn or_else<T>(
    py: Python<'_>,
    result: PyResult<T>,
    instead: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    match result {
        Err(error) if !is_from_engine(py, &error) => instead(),
        result => result,
    }
}

/// Calls a recipe's expression.
#[inline]
pub(crate) fn evaluate<'py>(expression: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    evaluate_with(expression.py(), || expression.call0())
}

/// An exception with no arguments from C code looks like one that another thread has sent. After such an
/// exception the expression is evaluated again: if it raises the same type, the error is the expression's own.
#[inline]
pub(crate) fn evaluate_with<'py>(
    py: Python<'py>,
    expression: impl Fn() -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    expression().or_else(|error| {
        let fails_alike = || expression().is_err_and(|again| again.get_type(py).is(error.get_type(py)));
        if origin(py, &error) != Origin::AnotherThread || !fails_alike() {
            return Err(error);
        }
        // Without its traceback, `origin` classes it as ours.
        Err(PyErr::from_value(error.value(py).call_method1("with_traceback", (py.None(),))?))
    })
}
