//! The context manager behind spans, chunks and executions. No borrow of one is held while Python
//! code can run.

use pyo3::exceptions::{PyGeneratorExit, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyTuple};
use trace_runtime::__private::{Nesting, Work, is_active};

use crate::context::{self, Links};
use crate::describe::{Batch, Details, Watched, start_watch};
use crate::errors::contained_when_serving;

/// What entering a scope will do.
enum Plan {
    Span(Py<PyString>, Details),
    Chunk(Batch, Details),
    Watch(Watched),
    Execution,
    Join(Option<Box<Nesting>>),
}

#[pyclass(module = "prefill_trace")]
#[derive(Default)]
pub(crate) struct Scope {
    /// Taken on entry, so that no tensor among the fields is kept alive.
    plan: Option<Plan>,
    work: Option<Work>,
    pub(crate) is_open: bool,
    pub(crate) links: Links,
    is_execution: bool,
    /// The chunk that `begin` opened in this execution.
    begun: Option<Py<Scope>>,
}

impl Scope {
    fn planned(plan: Plan) -> Self {
        Self { plan: Some(plan), ..Self::default() }
    }

    pub(crate) fn nesting(&self) -> Option<&Nesting> {
        self.work.as_ref()?.nesting()
    }

    fn open(scope: &Bound<'_, Self>, generator: impl FnOnce() -> PyResult<Option<usize>>) -> PyResult<()> {
        let py = scope.py();
        let plan = scope.borrow_mut().plan.take();
        let opened = match &plan {
            Some(plan) => Self::follow(scope, plan, generator),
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

    fn follow(
        scope: &Bound<'_, Self>,
        plan: &Plan,
        generator: impl FnOnce() -> PyResult<Option<usize>>,
    ) -> PyResult<()> {
        let py = scope.py();
        let place = context::current(py)?;
        let work = match plan {
            Plan::Span(phase, details) => details.start_span(py, &place, phase.bind(py).to_str()?)?,
            Plan::Chunk(batch, details) => details.start_chunk(py, &place, batch)?,
            Plan::Watch(watched) => start_watch(py, &place, watched)?,
            Plan::Join(nesting) => nesting.as_deref().cloned().map(Work::entering),
            Plan::Execution => place.with_nesting(|nesting| nesting.cloned()).map(Work::entering),
        };
        let is_execution = matches!(plan, Plan::Execution);
        if work.is_none() && !is_execution {
            return Ok(());
        }
        let generator = generator()?;
        *scope.borrow_mut() = Self { work, is_execution, is_open: true, ..Self::default() };
        place.push(scope, generator).inspect_err(|_| Self::close(scope, true))
    }

    fn close(scope: &Bound<'_, Self>, failed: bool) {
        let (work, begun) = {
            let mut state = scope.borrow_mut();
            if !std::mem::take(&mut state.is_open) {
                return;
            }
            (state.work.take(), state.begun.take())
        };
        if let Some(chunk) = begun {
            Self::close(chunk.bind(scope.py()), failed);
        }
        if let Some(work) = work {
            work.end(failed);
        }
        context::pop(scope);
    }
}

#[pymethods]
impl Scope {
    fn __enter__(scope: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        if is_active() {
            Self::open(&scope, || context::calling_generator(scope.py()))?;
        }
        Ok(scope)
    }

    fn __exit__(
        scope: &Bound<'_, Self>,
        kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> bool {
        // A generator that its caller stops reading has not failed.
        if is_active() {
            Self::close(scope, !kind.is_none() && !kind.is(scope.py().get_type::<PyGeneratorExit>()));
        }
        false
    }

    /// A handle by which other threads join this chunk or span.
    fn handle(&self) -> ChunkHandle {
        ChunkHandle(self.nesting().map(Nesting::for_other_thread))
    }
}

/// Lets another thread record into a chunk for as long as that chunk is open.
#[pyclass(module = "prefill_trace", frozen)]
pub(crate) struct ChunkHandle(Option<Nesting>);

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
    Ok(ChunkHandle(context::current(py)?.with_nesting(|nesting| nesting.map(Nesting::for_other_thread))))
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
    let (py, Ok(chunk), true) = (chunk.py(), chunk.cast::<Scope>(), is_active()) else { return Ok(()) };
    let execution = context::current(py)?.scopes().find(|scope| scope.borrow().is_execution);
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
        Scope::open(scope, || Ok(None))?;
        let result = self.callee.bind(args.py()).call(args, kwargs);
        Scope::close(scope, result.is_err());
        result
    }
}

#[pyfunction]
pub(crate) fn timed(callee: Py<PyAny>, scope: Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    let (py, Ok(scope), true) = (scope.py(), scope.cast_into::<Scope>(), is_active()) else {
        return Ok(callee);
    };
    Ok(Py::new(py, Timed { callee, scope: scope.unbind() })?.into_any())
}
