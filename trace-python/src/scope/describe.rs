//! Evaluates what the caller said about a span, a chunk or a note, and starts it.
//!
//! The public API passes values, and a mistake in them raises in strict mode. Overlays pass lambdas (`is_lazy`),
//! and whatever goes wrong in one costs only that field or chunk.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use trace_runtime::__private::schema::phase::CHUNK_SKIPPED;
use trace_runtime::__private::schema::{RowKind, is_reserved_field, is_reserved_phase};
use trace_runtime::__private::{
    ChunkBuilder, OpenSpan, SpanBuilder, Value, declare_group_rank, holds_at_replay, is_active, watch,
    watch_collective,
};
use trace_runtime::{Member, Stream};

use super::fields::Fields;
use super::innermost::{self, Innermost};
use super::modules::Attached;
use crate::capture::{self, Profiled};
use crate::errors::{contained, contained_when_serving, evaluate, or_else};
use crate::{hooks, values};

/// What warnings call a chunk, where they would give a span's phase.
const CHUNK: &str = "a chunk";

pub(crate) struct Details {
    pub(crate) fields: Option<Fields>,
    pub(crate) stream: Option<Py<PyAny>>,
    pub(crate) is_lazy: bool,
}

pub(crate) struct Batch {
    pub(crate) members: Py<PyAny>,
    pub(crate) when: Option<Py<PyAny>>,
    pub(crate) groups: Option<Py<PyDict>>,
    /// A lambda that gives the probes for a model's modules.
    pub(crate) modules: Option<Py<PyAny>>,
}

/// A chunk that has opened, with what lasts as long as it does.
#[derive(Default)]
pub(super) struct OpenChunk {
    pub(super) span: Option<OpenSpan>,
    pub(super) modules: Option<Attached>,
    pub(super) profiled: Option<Profiled>,
}

pub(crate) struct Watched {
    pub(crate) phase: Py<PyString>,
    pub(crate) is_startup: bool,
    pub(crate) groups: Option<Py<PyDict>>,
}

impl Details {
    /// `None` if a lambda failed.
    fn evaluate<'py, T>(
        &self,
        what: &str,
        phase: &str,
        object: &Bound<'py, PyAny>,
        convert: impl FnOnce(&Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Option<T>> {
        if !self.is_lazy {
            return convert(object).map(Some);
        }
        contained(object.py(), what, phase, evaluate(object).and_then(|value| convert(&value)))
    }

    /// Refuses a reserved name, and gives the fields that are `wanted` to `add`.
    #[inline]
    fn visit_fields(
        &self,
        py: Python<'_>,
        phase: &str,
        kind: RowKind,
        wanted: impl Fn(&str) -> bool,
        mut add: impl FnMut(&str, Value<'_>),
    ) -> PyResult<()> {
        let Some(fields) = &self.fields else { return Ok(()) };
        fields.try_for_each(py, |name, value| {
            // An overlay's names were checked when it was built.
            if !self.is_lazy && is_reserved_field(name, kind) {
                return Err(PyValueError::new_err(format!(
                    "`{name}` is reserved for the row's own keys; rename the field"
                )));
            }
            if !wanted(name) {
                return Ok(());
            }
            // A value's type can change from call to call, so a wrong one never raises.
            let added = value().and_then(|object| values::with_field(&object, &mut |value| add(name, value)));
            if added.is_err() {
                contained(py, name, phase, added)?;
            }
            Ok(())
        })
    }

    /// For a row that is not recorded. A mistake raises all the same, so that it is found in any step.
    fn check_names(&self, py: Python<'_>, phase: &str, kind: RowKind) -> PyResult<()> {
        if self.is_lazy { Ok(()) } else { self.visit_fields(py, phase, kind, |_| false, |_, _| {}) }
    }

    #[inline]
    fn add_fields(
        &self,
        py: Python<'_>,
        builder: &mut SpanBuilder,
        phase: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> PyResult<()> {
        self.visit_fields(py, phase, RowKind::Span, wanted, |name, value| builder.field(name, &value))
    }

    fn stream(&self, py: Python<'_>, phase: &str) -> PyResult<Option<Stream>> {
        if let Some(given) = &self.stream
            && let Some(stream) = self.evaluate("stream", phase, given.bind(py), values::stream)?.flatten()
        {
            return Ok(Some(stream));
        }
        hooks::current_stream(py)
    }

    fn builder(
        &self,
        py: Python<'_>,
        innermost: &Innermost<'_>,
        phase: &str,
    ) -> PyResult<Option<SpanBuilder>> {
        if is_reserved_phase(phase) {
            return Err(PyValueError::new_err(
                "a phase cannot be empty, or start with `trace.` or `chunk.`; choose another",
            ));
        }
        let in_scope =
            innermost.with_context(|outer| outer.map(|outer| SpanBuilder::new(Some(outer), phase)));
        let mut builder = match in_scope {
            Some(builder) => builder,
            None => {
                // A span outside any scope may be the first to open this process's file.
                hooks::prepare_process(py)?;
                SpanBuilder::new(None, phase)
            }
        };
        match &mut builder {
            Some(builder) => self.add_fields(py, builder, phase, |_| true)?,
            None => self.check_names(py, phase, RowKind::Span)?,
        }
        Ok(builder)
    }

    pub(crate) fn start_span(
        &self,
        py: Python<'_>,
        innermost: &Innermost<'_>,
        phase: &str,
    ) -> PyResult<Option<OpenSpan>> {
        if let Some(builder) = self.builder(py, innermost, phase)? {
            return self.start(py, builder, phase);
        }
        let Some(mut builder) = innermost.with_context(|outer| SpanBuilder::for_capture(outer, phase)) else {
            return Ok(innermost.with_context(|outer| watch_collective(outer, phase)));
        };
        // A recipe's other expressions may fail on a batch that is made up.
        self.add_fields(py, &mut builder, phase, holds_at_replay)?;
        self.start(py, builder, phase)
    }

    pub(crate) fn start_after_chunk(
        &self,
        py: Python<'_>,
        innermost: &Innermost<'_>,
        phase: &str,
    ) -> PyResult<Option<OpenSpan>> {
        let Some(mut builder) = innermost.with_context(|outer| SpanBuilder::after_chunk(outer, phase)) else {
            return Ok(None);
        };
        self.add_fields(py, &mut builder, phase, |_| true)?;
        self.start(py, builder, phase)
    }

    fn start(&self, py: Python<'_>, mut builder: SpanBuilder, phase: &str) -> PyResult<Option<OpenSpan>> {
        if builder.wants_stream() {
            builder.stream(&self.stream(py, phase)?);
        }
        builder.start().map(Some).map_err(|refusal| PyRuntimeError::new_err(refusal.to_string()))
    }

    pub(super) fn start_chunk(
        &self,
        py: Python<'_>,
        innermost: &Innermost<'_>,
        batch: &Batch,
    ) -> PyResult<OpenChunk> {
        self.check_names(py, CHUNK, RowKind::ChunkBegin)?;
        let Some(mut builder) = ChunkBuilder::new(None) else { return Ok(OpenChunk::default()) };
        let members = self.members(py, batch)?;
        let is_skipped = members.is_none();
        builder.members(members.unwrap_or_default());
        let is_timed = !is_skipped && builder.is_timed();
        hooks::prepare_process(py)?;
        if let Some(groups) = &batch.groups
            && is_time_for_groups(is_timed)
        {
            declare_groups(groups.bind(py), is_timed)?;
        }
        if is_skipped {
            let span = innermost.with_context(|outer| watch(outer, CHUNK_SKIPPED, false));
            return Ok(OpenChunk { span, ..OpenChunk::default() });
        }
        let mut attached = None;
        if is_timed {
            let add = |name: &str, value: Value<'_>| builder.field(name, &value);
            self.visit_fields(py, CHUNK, RowKind::ChunkBegin, |_| true, add)?;
            builder.stream(&self.stream(py, CHUNK)?);
            if let Some(modules) = &batch.modules {
                attached = self.evaluate("modules", CHUNK, modules.bind(py), Attached::new)?;
            }
            hooks::before_chunk(py)?;
        }
        let profiled = capture::before_chunk(py, &mut builder, is_timed)?;
        Ok(OpenChunk { span: Some(builder.start()), modules: attached, profiled })
    }

    /// `None` if `when` leaves the step out, or if a lambda failed.
    fn members(&self, py: Python<'_>, batch: &Batch) -> PyResult<Option<Vec<Member>>> {
        if let Some(when) = &batch.when {
            let holds =
                self.evaluate("when", CHUNK, when.bind(py), |flag| values::on_host(flag)?.is_truthy())?;
            if holds != Some(true) {
                return Ok(None);
            }
        }
        self.evaluate("members", CHUNK, batch.members.bind(py), values::members)
    }
}

/// True at a process's first step. A dummy step may come before the engine's groups exist, so it is
/// true again at the first timed one.
fn is_time_for_groups(is_timed: bool) -> bool {
    // Each holds a process id, since a forked child has its own first steps.
    static HAS_STEPPED: AtomicU32 = AtomicU32::new(0);
    static HAS_TIMED: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    let is_first_step = HAS_STEPPED.swap(pid, Relaxed) != pid;
    let is_first_timed = is_timed && HAS_TIMED.swap(pid, Relaxed) != pid;
    is_first_step || is_first_timed
}

/// Evaluates a recipe's `groups`. A failure gives a warning only if there will be no later try.
fn declare_groups(groups: &Bound<'_, PyDict>, is_last_try: bool) -> PyResult<()> {
    let py = groups.py();
    for (group, position) in groups {
        let group = group.cast::<PyString>()?.to_str()?;
        let position = evaluate(&position).and_then(|position| position.extract());
        let position = if is_last_try {
            contained(py, group, CHUNK, position)?
        } else {
            or_else(py, position.map(Some), || Ok(None))?
        };
        if let Some(position) = position {
            declare_group_rank(group, position);
        }
    }
    Ok(())
}

/// Marks a recipe's `[[watch]]` in the flight ring.
pub(crate) fn start_watch(
    py: Python<'_>,
    innermost: &Innermost<'_>,
    watched: &Watched,
) -> PyResult<Option<OpenSpan>> {
    hooks::prepare_process(py)?;
    if let Some(groups) = &watched.groups {
        declare_groups(groups.bind(py), false)?;
    }
    let phase = watched.phase.bind(py).to_str()?;
    Ok(innermost.with_context(|outer| watch(outer, phase, watched.is_startup)))
}

fn write_note(py: Python<'_>, phase: &str, fields: Option<Py<PyDict>>, is_lazy: bool) -> PyResult<()> {
    let innermost = innermost::find(py)?;
    let builder = Details {
        fields: fields.map(if is_lazy { Fields::Lambdas } else { Fields::Values }),
        stream: None,
        is_lazy,
    }
    .builder(py, &innermost, phase)?;
    if let Some(builder) = builder {
        builder.note();
    }
    Ok(())
}

#[pyfunction]
pub(crate) fn note(py: Python<'_>, phase: &str, fields: Option<Py<PyDict>>) -> PyResult<()> {
    if !is_active() {
        return Ok(());
    }
    contained_when_serving(py, "a note", write_note(py, phase, fields, false)).map(drop)
}

/// Writes a note for each table of lambdas that `tables(result)` yields.
#[pyfunction]
pub(crate) fn notes(result: &Bound<'_, PyAny>, phase: &str, tables: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = result.py();
    let no_fields = Details { fields: None, stream: None, is_lazy: true };
    let write_all = || {
        if !is_active() || no_fields.builder(py, &innermost::find(py)?, phase)?.is_none() {
            return Ok(());
        }
        // Reading an iterator would leave it empty for the engine.
        if result.hasattr(pyo3::intern!(py, "__next__"))? {
            return Err(PyValueError::new_err("the result is an iterator, which a note must not consume"));
        }
        for table in tables.call1((result,))?.try_iter()? {
            write_note(py, phase, Some(table?.cast_into()?.unbind()), true)?;
        }
        Ok(())
    };
    contained(py, "each", phase, write_all()).map(drop)
}
