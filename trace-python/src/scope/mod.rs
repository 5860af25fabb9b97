//! The context manager behind spans, chunks and executions. No borrow of one is held while Python
//! code can run.
//!
//! Entering one finds the `innermost` open scope, and has `describe` evaluate its `fields` and start it.
//! `rules` has what else a recipe can say of a span, and `modules` has a chunk's probes on a model.
//! `functions` make scopes, and so do `probe`, `timed` and `graph`, which overlays insert.

pub(crate) mod describe;
mod fields;
pub(crate) mod functions;
pub(crate) mod graph;
pub(crate) mod innermost;
mod modules;
pub(crate) mod probe;
mod rules;
pub(crate) mod timed;

use pyo3::exceptions::{PyGeneratorExit, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use trace_runtime::__private::schema::phase::CHUNK_TOTAL;
use trace_runtime::__private::{OpenSpan, SpanContext, is_active, outside_engine};

use crate::capture::{Profiled, Range};
use crate::errors::contained_when_serving;
use crate::hooks;
use describe::{Batch, Details, OpenChunk, Watched, start_watch};
use graph::Capturing;
use innermost::{Found, Innermost, Keeper, Links};
use modules::Attached;
use rules::{Between, Rules};

/// What entering a scope will do.
enum Plan {
    Span(Py<PyString>, Details, Rules),
    Chunk(Box<Batch>, Details),
    Watch(Watched),
    Graph(Capturing),
    Execution,
    Join(Option<Box<SpanContext>>),
}

#[pyclass(module = "prefill_trace")]
#[derive(Default)]
pub(crate) struct Scope {
    /// Taken on entry, so that no tensor among the fields is kept alive.
    plan: Option<Plan>,
    /// For a probe that is entered at once, and that nothing can suspend: what was innermost when it was made.
    found: Option<Found>,
    span: Option<OpenSpan>,
    is_open: bool,
    links: Links,
    is_execution: bool,
    /// The chunk that `begin` opened in this execution.
    begun: Option<Py<Scope>>,
    /// A span's phase.
    phase: Option<Py<PyString>>,
    /// Whether it is a chunk, timed or not.
    is_step: bool,
    between: Option<Box<Between>>,
    /// The scope that goes on when this one closes.
    interrupted: Option<Py<Scope>>,
    modules: Option<Attached>,
    /// Its span, as a kernel capture's profiler sees it.
    range: Option<Range>,
    profiled: Option<Profiled>,
}

impl Scope {
    fn planned(plan: Plan) -> Self {
        Self { plan: Some(plan), ..Self::default() }
    }

    fn context(&self) -> Option<&SpanContext> {
        self.span.as_ref()?.context()
    }

    /// `found` spares looking for the innermost scope. `keeper` says where this one is to be found in turn.
    fn open(
        scope: &Bound<'_, Self>,
        found: Option<Found>,
        keeper: impl FnOnce() -> PyResult<Keeper>,
    ) -> PyResult<()> {
        let py = scope.py();
        let plan = scope.borrow_mut().plan.take();
        let opened = match &plan {
            Some(plan @ Plan::Span(..)) => outside_engine(|| Self::start(scope, plan, found, keeper)),
            Some(plan) => Self::start(scope, plan, found, keeper),
            None => Err(PyRuntimeError::new_err("a span or chunk can be entered once; make a new one")),
        };
        opened.or_else(|error| {
            let what = match &plan {
                Some(Plan::Span(phase, ..)) => format!("the span `{}`", phase.bind(py).to_string_lossy()),
                Some(Plan::Chunk(..)) => "a chunk".into(),
                _ => "a `with` block".into(),
            };
            contained_when_serving(py, &what, Err::<(), _>(error)).map(drop)
        })
    }

    fn start(
        scope: &Bound<'_, Self>,
        plan: &Plan,
        found: Option<Found>,
        keeper: impl FnOnce() -> PyResult<Keeper>,
    ) -> PyResult<()> {
        let py = scope.py();
        let innermost = found.map_or_else(|| innermost::find(py), |found| Ok(found.bind(py)))?;
        let is_parent = match plan {
            Plan::Span(phase, details, rules) => {
                Self::start_span(scope, &innermost, phase.bind(py), details, rules)?
            }
            _ => {
                let mut state = Self::start_other(py, plan, &innermost)?;
                state.is_open = state.span.is_some() || state.is_execution;
                let is_open = state.is_open;
                if is_open {
                    *scope.borrow_mut() = state;
                }
                is_open
            }
        };
        if !is_parent {
            return Ok(());
        }
        let pushed = keeper().and_then(|keeper| innermost.push(scope, keeper));
        if pushed.is_err() {
            Self::close(scope, true)?;
        }
        pushed
    }

    /// Returns whether what runs inside it is to be told of it.
    fn start_span(
        scope: &Bound<'_, Self>,
        innermost: &Innermost<'_>,
        phase: &Bound<'_, PyString>,
        details: &Details,
        rules: &Rules,
    ) -> PyResult<bool> {
        let py = phase.py();
        let name = phase.to_str()?;
        if !rules.allow(py, innermost, name)? {
            return Ok(false);
        }
        let is_after_chunk = rules.follows_chunk
            && !innermost.with_context(|outer| outer.is_some_and(SpanContext::is_in_chunk));
        let interrupted = rules::interrupt(innermost, name).map(Bound::unbind);
        let between = Between::new(py, rules, innermost);
        let span = if is_after_chunk {
            details.start_after_chunk(py, innermost, name)?
        } else {
            details.start_span(py, innermost, name)?
        };
        if span.is_none() {
            return Ok(false);
        }
        let range = Range::open(py, name);
        let mut state = scope.borrow_mut();
        state.span = span;
        state.is_open = true;
        state.phase = Some(phase.clone().unbind());
        state.interrupted = interrupted;
        state.between = between;
        state.range = range;
        Ok(!is_after_chunk)
    }

    fn start_other(py: Python<'_>, plan: &Plan, innermost: &Innermost<'_>) -> PyResult<Self> {
        let holding = |span| Self { span, ..Self::default() };
        Ok(match plan {
            Plan::Span(..) => Self::default(),
            Plan::Chunk(batch, details) => {
                let OpenChunk { span, modules, profiled } = details.start_chunk(py, innermost, batch)?;
                let range = Range::open(py, CHUNK_TOTAL);
                Self { modules, range, profiled, is_step: true, ..holding(span) }
            }
            Plan::Watch(watched) => holding(start_watch(py, innermost, watched)?),
            Plan::Graph(capturing) => capturing.start(py, innermost)?,
            Plan::Join(context) => holding(context.as_deref().cloned().map(OpenSpan::entering)),
            Plan::Execution => {
                let span = innermost.with_context(|context| context.cloned()).map(OpenSpan::entering);
                Self { is_execution: true, ..holding(span) }
            }
        })
    }

    /// Closes it, with up-to-date evidence if that ends a chunk. The error is the engine's own, as from a signal.
    fn finish(scope: &Bound<'_, Self>, failed: bool) -> PyResult<()> {
        let py = scope.py();
        let is_timed_chunk =
            |scope: &Self| scope.is_step && scope.context().is_some_and(SpanContext::is_in_chunk);
        let state = scope.borrow();
        let is_span = state.phase.is_some();
        let ends_chunk = is_timed_chunk(&state)
            || state.begun.as_ref().is_some_and(|chunk| is_timed_chunk(&chunk.borrow(py)));
        drop(state);
        if is_span {
            return outside_engine(|| Self::close(scope, failed));
        }
        let counted = if ends_chunk && !failed { hooks::after_chunk(py) } else { Ok(()) };
        let closed = Self::close(scope, failed);
        counted.and(closed)
    }

    /// It closes even if it returns an error, which is the engine's own.
    fn close(scope: &Bound<'_, Self>, failed: bool) -> PyResult<()> {
        let mut state = scope.borrow_mut();
        if !state.is_open {
            return Ok(());
        }
        state.is_open = false;
        let span = state.span.take();
        let begun = state.begun.take();
        let interrupted = state.interrupted.take().filter(|_| !failed);
        let modules = state.modules.take();
        let range = state.range.take();
        let profiled = state.profiled.take();
        drop(state);
        let closed_begun = begun.map_or(Ok(()), |chunk| Self::close(chunk.bind(scope.py()), failed));
        drop(range);
        let resuming = interrupted.and_then(|outer| Some((outer, span.as_ref()?.context()?.clone())));
        if let Some(span) = span {
            span.end(failed);
        }
        if let Some((outer, context)) = resuming {
            rules::resume(outer.bind(scope.py()), &context);
        }
        drop(modules);
        innermost::pop(scope);
        profiled.map_or(closed_begun, |profiled| profiled.stop(scope.py()))
    }
}

#[pymethods]
impl Scope {
    fn __enter__(scope: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        if is_active() {
            let found = scope.borrow_mut().found.take();
            let is_plain = found.is_some();
            let keeper = || {
                if is_plain {
                    Ok(Keeper::Thread)
                } else {
                    innermost::calling_generator(scope.py()).map(Keeper::of)
                }
            };
            Self::open(&scope, found, keeper)?;
        }
        Ok(scope)
    }

    fn __exit__(
        scope: &Bound<'_, Self>,
        kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        if is_active() {
            // A generator that its caller stops reading has not failed.
            let failed = !kind.is_none() && !kind.is(scope.py().get_type::<PyGeneratorExit>());
            Self::finish(scope, failed)?;
        }
        Ok(false)
    }

    /// Whether it was timed as what lies between some phases, and none of them ran.
    #[getter]
    fn was_never_interrupted(&self) -> bool {
        self.between.as_ref().is_some_and(|between| !between.was_interrupted)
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
