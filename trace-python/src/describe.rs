//! Evaluates what the caller said about a span, a chunk or a note, and starts it.
//!
//! The public API passes values, and a mistake in them raises. Overlays pass lambdas (`is_lazy`),
//! and whatever goes wrong in one costs only that field or chunk.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use trace_runtime::__private::{
    ChunkDraft, Draft, RowKind, Value, Work, is_active, is_reserved_field, is_reserved_phase,
};
use trace_runtime::Stream;

use crate::context::{self, Place};
use crate::hooks;
use crate::values::{self, contained};

pub(crate) struct Details {
    pub(crate) fields: Option<Py<PyDict>>,
    pub(crate) stream: Option<Py<PyAny>>,
    pub(crate) is_lazy: bool,
}

pub(crate) struct Batch {
    pub(crate) members: Py<PyAny>,
    pub(crate) when: Option<Py<PyAny>>,
    pub(crate) groups: Option<Py<PyDict>>,
}

impl Details {
    /// `None` if a lambda failed.
    fn evaluate<'py, T>(
        &self,
        (what, phase): (&str, &str),
        object: &Bound<'py, PyAny>,
        convert: impl FnOnce(&Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Option<T>> {
        match self.is_lazy {
            true => contained(object.py(), what, phase, object.call0().and_then(|value| convert(&value))),
            false => convert(object).map(Some),
        }
    }

    /// Refuses a reserved name, and gives the fields to `add`, if there is one.
    fn visit_fields(
        &self,
        py: Python<'_>,
        phase: &str,
        kind: RowKind,
        mut add: Option<impl FnMut(&str, Value<'_>)>,
    ) -> PyResult<()> {
        // The builder has checked an overlay's names.
        let Some(fields) = self.fields.as_ref().filter(|_| add.is_some() || !self.is_lazy) else {
            return Ok(());
        };
        for (name, object) in fields.bind(py) {
            let name = name.cast::<PyString>()?.to_str()?;
            if !self.is_lazy && is_reserved_field(name, kind) {
                return Err(PyValueError::new_err(format!(
                    "`{name}` is reserved for the row's own keys; rename the field"
                )));
            }
            let Some(add) = &mut add else { continue };
            let object = if self.is_lazy { object.call0() } else { Ok(object) };
            // A value's type can change from call to call, so a wrong one never raises.
            let added = object.and_then(|object| values::with_field(&object, &mut |value| add(name, value)));
            if added.is_err() {
                contained(py, name, phase, added)?;
            }
        }
        Ok(())
    }

    fn stream(&self, py: Python<'_>, phase: &str) -> PyResult<Option<Stream>> {
        let own = self
            .stream
            .as_ref()
            .map(|stream| self.evaluate(("stream", phase), stream.bind(py), values::stream));
        match own.transpose()?.flatten().flatten() {
            None => hooks::current_stream(py),
            own => Ok(own),
        }
    }

    fn draft(&self, py: Python<'_>, place: &Place<'_>, phase: &str) -> PyResult<Option<Draft>> {
        if is_reserved_phase(phase) {
            return Err(PyValueError::new_err(
                "a phase cannot be empty, or start with `trace.` or `chunk.`; choose another",
            ));
        }
        let mut draft =
            match place.with_nesting(|nesting| nesting.map(|nesting| Draft::new(Some(nesting), phase))) {
                Some(draft) => draft,
                None => hooks::prepare_process(py).map(|()| Draft::new(None, phase))?,
            };
        let add = draft.as_mut().map(|draft| |name: &str, value: Value<'_>| draft.field(name, &value));
        self.visit_fields(py, phase, RowKind::Span, add)?;
        Ok(draft)
    }

    pub(crate) fn start_span(
        &self,
        py: Python<'_>,
        place: &Place<'_>,
        phase: &str,
    ) -> PyResult<Option<Work>> {
        let Some(mut draft) = self.draft(py, place, phase)? else { return Ok(None) };
        if draft.wants_stream() {
            draft.stream(&self.stream(py, phase)?);
        }
        draft.start().map(Some).map_err(|refusal| PyRuntimeError::new_err(refusal.to_string()))
    }

    pub(crate) fn start_chunk(&self, py: Python<'_>, batch: &Batch) -> PyResult<Option<Work>> {
        const CHUNK: &str = "a chunk";
        self.visit_fields(py, CHUNK, RowKind::Chunk, None::<fn(&str, Value<'_>)>)?;
        let Some(mut draft) = ChunkDraft::new(None) else { return Ok(None) };
        let holds = |when: &Py<PyAny>| {
            self.evaluate(("when", CHUNK), when.bind(py), |flag| values::on_host(flag)?.is_truthy())
        };
        if batch.when.as_ref().map(holds).transpose()?.is_some_and(|holds| holds != Some(true)) {
            return Ok(None);
        }
        let Some(members) = self.evaluate(("members", CHUNK), batch.members.bind(py), values::members)?
        else {
            return Ok(None);
        };
        draft.members(members);
        if draft.is_timed() {
            hooks::prepare_process(py)?;
            static PLACED_PROCESS: AtomicU32 = AtomicU32::new(0);
            let is_first =
                |_: &&Py<PyDict>| PLACED_PROCESS.swap(std::process::id(), Relaxed) != std::process::id();
            for (group, position) in batch.groups.iter().filter(is_first).flat_map(|groups| groups.bind(py)) {
                let group = group.cast::<PyString>()?.to_str()?;
                self.evaluate((group, CHUNK), &position, |position| {
                    position.extract().map(|position| trace_runtime::set_group_rank(group, position))
                })?;
            }
            self.visit_fields(
                py,
                CHUNK,
                RowKind::Chunk,
                Some(|name: &str, value: Value<'_>| draft.field(name, &value)),
            )?;
            draft.stream(&self.stream(py, CHUNK)?);
        }
        Ok(Some(draft.start()))
    }
}

fn write_note(py: Python<'_>, phase: &str, fields: Option<Py<PyDict>>, is_lazy: bool) -> PyResult<()> {
    let place = context::current(py)?;
    let draft = Details { fields, stream: None, is_lazy }.draft(py, &place, phase)?;
    draft.into_iter().for_each(Draft::note);
    Ok(())
}

#[pyfunction]
pub(crate) fn note(py: Python<'_>, phase: &str, fields: Option<Py<PyDict>>) -> PyResult<()> {
    if is_active() { write_note(py, phase, fields, false) } else { Ok(()) }
}

/// Writes a note for each table of lambdas that `tables(result)` yields.
#[pyfunction]
pub(crate) fn notes(result: &Bound<'_, PyAny>, phase: &str, tables: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = result.py();
    let nothing_more = Details { fields: None, stream: None, is_lazy: true };
    if !is_active() || nothing_more.draft(py, &context::current(py)?, phase)?.is_none() {
        return Ok(());
    }
    let write_all = || {
        // Reading an iterator would leave it empty for the engine.
        if result.hasattr(pyo3::intern!(py, "__next__"))? {
            return Err(PyValueError::new_err("the result is an iterator, which a note must not consume"));
        }
        let mut tables = tables.call1((result,))?.try_iter()?;
        tables.try_for_each(|table| write_note(py, phase, Some(table?.cast_into()?.unbind()), true))
    };
    contained(py, "each", phase, write_all()).map(drop)
}
