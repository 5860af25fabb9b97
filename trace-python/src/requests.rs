//! Records the events in a request's life.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use smallvec::SmallVec;
use trace_runtime::__private::{RequestRecord, is_active, monotonic_ns, send_request};
use trace_runtime::RequestEvent;

use crate::errors::{contained, contained_when_serving, evaluate, or_else};
use crate::hooks;
use crate::values::on_host;

type Object<'py> = Bound<'py, PyAny>;
type Optional<'py> = Option<Object<'py>>;

/// The id, the prompt's and the cached tokens, the aliases, the `traceparent`, and how many seconds ago it was.
type Row<'py> = (Object<'py>, Optional<'py>, Optional<'py>, Optional<'py>, Optional<'py>, Optional<'py>);

#[pyfunction]
#[pyo3(signature = (event, row, /))]
pub(crate) fn request(event: &Object<'_>, row: &Object<'_>) -> PyResult<()> {
    if !is_active() {
        return Ok(());
    }
    let recorded = event.extract().and_then(|event| record(event, row));
    contained_when_serving(row.py(), "a request", recorded).map(drop)
}

/// Records what a recipe's lambda returns: a row, a list of rows, or `None`.
#[pyfunction]
#[pyo3(signature = (event, rows, /))]
pub(crate) fn request_probe(event: &str, rows: &Object<'_>) -> PyResult<()> {
    if !is_active() {
        return Ok(());
    }
    let record_all = || {
        let rows = evaluate(rows)?;
        match rows.cast::<PyList>() {
            Ok(list) => list.iter().try_for_each(|row| record(event, &row)),
            Err(_) if rows.is_none() => Ok(()),
            Err(_) => record(event, &rows),
        }
    };
    contained(rows.py(), event, "a request", record_all()).map(drop)
}

/// Nothing is recorded unless every value is usable.
fn record(event: &str, row: &Object<'_>) -> PyResult<()> {
    let event = RequestEvent::from_name(event).map_err(PyValueError::new_err)?;
    let (id, prompt_tokens, cached_tokens, aliases, traceparent, seconds_ago): Row<'_> = row.extract()?;
    let id = on_host(&id)?.str()?;
    let prompt_tokens = prompt_tokens.as_ref().map(token_count).transpose()?;
    let cached_tokens = cached_tokens.as_ref().map(token_count).transpose()?;
    let aliases = aliases.as_ref().map(alias_texts).transpose()?.unwrap_or_default();
    let traceparent = traceparent.as_ref().map(header_text).transpose()?;
    let seconds_ago = seconds_ago.as_ref().map(|seconds| on_host(seconds)?.extract::<f64>()).transpose()?;
    prepare_process_once(row.py())?;

    let mut record = RequestRecord {
        id: id.to_string_lossy(),
        event,
        at_ns: monotonic_ns(),
        prompt_tokens,
        cached_tokens,
        aliases: aliases.iter().map(|alias| alias.to_string_lossy()).collect(),
        traceparent: traceparent.as_ref().map(|header| header.to_string_lossy()),
    };
    // An age that was worked out on the wall clock is negative if that has stepped back.
    if let Some(age) = seconds_ago.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        record.date_back(age);
    }
    send_request(&record);
    Ok(())
}

fn token_count(tokens: &Object<'_>) -> PyResult<u32> {
    or_else(tokens.py(), on_host(tokens)?.extract(), || {
        Err(PyValueError::new_err(
            "`prompt_tokens` and `cached_tokens` are whole numbers that are not negative",
        ))
    })
}

/// One string is one alias, and a `None` among several is none.
fn alias_texts<'py>(aliases: &Object<'py>) -> PyResult<SmallVec<[Bound<'py, PyString>; 4]>> {
    if aliases.is_instance_of::<PyString>() || aliases.is_instance_of::<PyBytes>() {
        return Ok(SmallVec::from_iter([header_text(aliases)?]));
    }
    let mut texts = SmallVec::new();
    for alias in on_host(aliases)?.try_iter()? {
        let alias = alias?;
        if !alias.is_none() {
            texts.push(header_text(&alias)?);
        }
    }
    Ok(texts)
}

/// Web servers keep a header's value as bytes.
fn header_text<'py>(value: &Object<'py>) -> PyResult<Bound<'py, PyString>> {
    match value.cast::<PyBytes>() {
        Ok(bytes) => Ok(PyString::new(value.py(), &String::from_utf8_lossy(bytes.as_bytes()))),
        Err(_) => on_host(value)?.str(),
    }
}

/// The hook looks for a rank until it finds one, and a front end never has one.
fn prepare_process_once(py: Python<'_>) -> PyResult<()> {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if IS_PREPARED.swap(true, Relaxed) { Ok(()) } else { hooks::prepare_process(py) }
}
