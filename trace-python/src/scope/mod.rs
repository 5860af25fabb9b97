//! The context manager behind spans, chunks and executions. No borrow of one is held while Python
//! code can run.
//!
//! Entering one finds the `innermost` open scope, and has `describe` evaluate its fields and start it.

pub(crate) mod describe;
pub(crate) mod innermost;
pub(crate) mod timed;

use pyo3::exceptions::{PyGeneratorExit, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use trace_runtime::__private::{OpenSpan, SpanContext, is_active};

use crate::errors::contained_when_serving;
use describe::{Batch, Details, Watched, start_watch};
use innermost::Links;

/// What entering a scope will do.
enum Plan {
    Span(Py<PyString>, Details),
    Chunk(Batch, Details),
    Watch(Watched),
    Execution,
    Join(Option<Box<SpanContext>>),
}

#[pyclass(module = "prefill_trace")]
#[derive(Default)]
pub(crate) struct Scope {
    /// Taken on entry, so that no tensor among the fields is kept alive.
    plan: Option<Plan>,
    span: Option<OpenSpan>,
    is_open: bool,
    links: Links,
    is_execution: bool,
    /// The chunk that `begin` opened in this execution.
    begun: Option<Py<Scope>>,
}

impl Scope {
    fn planned(plan: Plan) -> Self {
        Self { plan: Some(plan), ..Self::default() }
    }

    fn context(&self) -> Option<&SpanContext> {
        self.span.as_ref()?.context()
    }

    /// `generator` finds the generator frame that will own the scope, if there is one.
    fn open(scope: &Bound<'_, Self>, generator: impl FnOnce() -> PyResult<Option<usize>>) -> PyResult<()> {
        let py = scope.py();
        let plan = scope.borrow_mut().plan.take();
        let opened = match &plan {
            Some(plan) => Self::start(scope, plan, generator),
            None => Err(PyRuntimeError::new_err("a span or chunk can be entered once; make a new one")),
        };
        opened.or_else(|error| {
            let what = match &plan {
                Some(Plan::Span(phase, _)) => format!("the span `{}`", phase.bind(py).to_string_lossy()),
                Some(Plan::Chunk(..)) => "a chunk".into(),
                _ => "a `with` block".into(),
            };
            contained_when_serving(py, &what, Err::<(), _>(error)).map(drop)
        })
    }

    fn start(
        scope: &Bound<'_, Self>,
        plan: &Plan,
        generator: impl FnOnce() -> PyResult<Option<usize>>,
    ) -> PyResult<()> {
        let py = scope.py();
        let innermost = innermost::find(py)?;
        let span = match plan {
            Plan::Span(phase, details) => details.start_span(py, &innermost, phase.bind(py).to_str()?)?,
            Plan::Chunk(batch, details) => details.start_chunk(py, &innermost, batch)?,
            Plan::Watch(watched) => start_watch(py, &innermost, watched)?,
            Plan::Join(context) => context.as_deref().cloned().map(OpenSpan::entering),
            Plan::Execution => innermost.with_context(|context| context.cloned()).map(OpenSpan::entering),
        };
        let is_execution = matches!(plan, Plan::Execution);
        if span.is_none() && !is_execution {
            return Ok(());
        }
        let generator = generator()?;
        *scope.borrow_mut() = Self { span, is_execution, is_open: true, ..Self::default() };
        let pushed = innermost.push(scope, generator);
        if pushed.is_err() {
            Self::close(scope, true);
        }
        pushed
    }

    fn close(scope: &Bound<'_, Self>, failed: bool) {
        let mut state = scope.borrow_mut();
        if !state.is_open {
            return;
        }
        state.is_open = false;
        let span = state.span.take();
        let begun = state.begun.take();
        drop(state);
        if let Some(chunk) = begun {
            Self::close(chunk.bind(scope.py()), failed);
        }
        if let Some(span) = span {
            span.end(failed);
        }
        innermost::pop(scope);
    }
}

#[pymethods]
impl Scope {
    fn __enter__(scope: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        if is_active() {
            Self::open(&scope, || innermost::calling_generator(scope.py()))?;
        }
        Ok(scope)
    }

    fn __exit__(
        scope: &Bound<'_, Self>,
        kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> bool {
        if is_active() {
            // A generator that its caller stops reading has not failed.
            let failed = !kind.is_none() && !kind.is(scope.py().get_type::<PyGeneratorExit>());
            Self::close(scope, failed);
        }
        false
    }

    /// A handle by which other threads join this chunk or span.
    fn handle(&self) -> ChunkHandle {
        ChunkHandle(self.context().map(SpanContext::for_other_thread))
    }
}

/// Lets another thread record into a chunk for as long as that chunk is open.
#[pyclass(module = "prefill_trace", frozen)]
pub(crate) struct ChunkHandle(Option<SpanContext>);

#[pymethods]
impl ChunkHandle {
    /// Puts the spans of a `with` block in the chunk.
    fn join(&self) -> Scope {
        Scope::planned(Plan::Join(self.0.clone().map(Box::new)))
    }
}

/// A handle to the caller's chunk. Spans that join it are children of the span open now.
#[pyfunction]
pub(crate) fn current_chunk(py: Python<'_>) -> PyResult<ChunkHandle> {
    Ok(ChunkHandle(innermost::find(py)?.with_context(|context| context.map(SpanContext::for_other_thread))))
}

#[pyfunction]
#[pyo3(signature = (phase, fields, stream, is_lazy, /))]
pub(crate) fn span(
    phase: &Bound<'_, PyString>,
    fields: Option<&Bound<'_, PyDict>>,
    stream: Option<Py<PyAny>>,
    is_lazy: bool,
) -> PyResult<Py<Scope>> {
    static INERT: PyOnceLock<Py<Scope>> = PyOnceLock::new();
    let py = phase.py();
    if !is_active() {
        return Ok(INERT.get_or_try_init(py, || Py::new(py, Scope::default()))?.clone_ref(py));
    }
    let details = Details { fields: fields.map(|fields| fields.clone().unbind()), stream, is_lazy };
    Py::new(py, Scope::planned(Plan::Span(phase.clone().unbind(), details)))
}

#[pyfunction]
pub(crate) fn chunk(
    members: Py<PyAny>,
    fields: Option<Py<PyDict>>,
    stream: Option<Py<PyAny>>,
    when: Option<Py<PyAny>>,
    groups: Option<Py<PyDict>>,
    is_lazy: bool,
) -> Scope {
    Scope::planned(Plan::Chunk(Batch { members, when, groups }, Details { fields, stream, is_lazy }))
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
        Scope::close(earlier.bind(py), false);
    }
    Scope::open(chunk, || Ok(execution.borrow().links.generator))
}
