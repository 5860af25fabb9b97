//! Tells the recorder what is being run.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use trace_runtime::__private::is_active;
use trace_runtime::__private::schema::key;

use crate::errors::{contained, evaluate};
use crate::values::on_host;

/// What warnings call it.
const ENGINE: &str = "the engine's description";

type Object<'py> = Bound<'py, PyAny>;

#[pyfunction]
pub(crate) fn describe_engine(
    name: &str,
    details: &Bound<'_, PyDict>,
    parallel: &Bound<'_, PyDict>,
) -> PyResult<()> {
    describe(name, details, parallel, |value| Ok(value.clone()))
}

/// The same for a recipe, whose values are lambdas. Only the first call in which `when` holds counts.
#[pyfunction]
pub(crate) fn engine_probe(
    name: &str,
    details: &Bound<'_, PyDict>,
    parallel: &Bound<'_, PyDict>,
    when: Option<&Object<'_>>,
) -> PyResult<()> {
    static IS_DESCRIBED: AtomicBool = AtomicBool::new(false);
    if IS_DESCRIBED.load(Relaxed) || !is_active() {
        return Ok(());
    }
    let holds = when.map_or(Ok(true), |when| on_host(&evaluate(when)?)?.is_truthy());
    if contained(details.py(), "when", ENGINE, holds)? != Some(true) {
        return Ok(());
    }
    IS_DESCRIBED.store(true, Relaxed);
    describe(name, details, parallel, evaluate)
}

/// A value that is `None` or unusable costs only its own key.
fn describe<'py>(
    name: &str,
    details: &Bound<'py, PyDict>,
    parallel: &Bound<'py, PyDict>,
    value_of: fn(&Object<'py>) -> PyResult<Object<'py>>,
) -> PyResult<()> {
    let py = details.py();
    let mut row = trace_runtime::describe_engine(name);
    let mut set = |key: &str, is_group: bool, given: &Object<'py>| {
        let value = value_of(given)?;
        match key {
            _ if on_host(&value)?.is_none() => &mut row,
            _ if is_group => row.parallel(key, value.extract::<i64>()?),
            key::VERSION => row.version(value.str()?.to_string_lossy()),
            key::MODEL => row.model(value.str()?.to_string_lossy()),
            _ => row.token_budget(value.extract::<i64>()?),
        };
        Ok(())
    };
    for (table, is_group) in [(details, false), (parallel, true)] {
        for (key, given) in table {
            let key = key.str()?;
            let key = key.to_string_lossy();
            contained(py, &key, ENGINE, set(&key, is_group, &given))?;
        }
    }
    Ok(())
}
