//! What a recipe can say of a span besides its fields: when it is left out, and how it stands to other spans.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use trace_runtime::__private::schema::phase::is_collective;
use trace_runtime::__private::{OpenSpan, SpanBuilder, SpanContext};

use super::Scope;
use super::innermost::Innermost;
use crate::capture::Range;
use crate::errors::{contained, evaluate};
use crate::values::on_host;

#[derive(Default)]
pub(crate) struct Rules {
    pub(crate) when: Option<Py<PyAny>>,
    /// It is left out inside a span of its own phase. All collectives count as one phase.
    pub(crate) is_outermost: bool,
    /// Outside a chunk, it belongs to the step before it.
    pub(crate) follows_chunk: bool,
    /// It ends where a span of one of these phases starts, and starts again where that ends.
    pub(crate) between: Option<Py<PyTuple>>,
}

impl Rules {
    #[inline]
    pub(super) fn allow(&self, py: Python<'_>, innermost: &Innermost<'_>, name: &str) -> PyResult<bool> {
        let has_this_phase = |scope: Bound<'_, Scope>| {
            let state = scope.borrow();
            let Some(Ok(outer)) = state.phase.as_ref().map(|outer| outer.to_str(py)) else {
                return false;
            };
            outer == name || (is_collective(outer) && is_collective(name))
        };
        if self.is_outermost && innermost.scopes().any(has_this_phase) {
            return Ok(false);
        }
        let Some(when) = &self.when else { return Ok(true) };
        let holds = evaluate(when.bind(py)).and_then(|flag| on_host(&flag)?.is_truthy());
        Ok(contained(py, "when", name, holds)? == Some(true))
    }
}

/// The state of an open scope that times only what is between some other phases.
pub(super) struct Between {
    phases: Py<PyTuple>,
    /// Where its spans stand. Those that interrupt it stand there too.
    outer: SpanContext,
    pub(super) was_interrupted: bool,
}

impl Between {
    /// `None` if nothing could interrupt it.
    pub(super) fn new(py: Python<'_>, rules: &Rules, innermost: &Innermost<'_>) -> Option<Box<Self>> {
        let phases = rules.between.as_ref()?.clone_ref(py);
        let outer = innermost.with_context(|outer| outer.cloned().unwrap_or_default());
        Some(Box::new(Self { phases, outer, was_interrupted: false }))
    }
}

/// Ends the innermost span if it gives way to `phase`, and then returns its scope.
#[inline]
pub(super) fn interrupt<'py>(innermost: &Innermost<'py>, phase: &str) -> Option<Bound<'py, Scope>> {
    let scope = innermost.scope()?;
    let mut state = scope.borrow_mut();
    let between = state.between.as_mut()?;
    let mut phases = between.phases.bind(scope.py()).iter();
    if !phases.any(|other| other.cast::<PyString>().is_ok_and(|other| other == phase)) {
        return None;
    }
    between.was_interrupted = true;
    let waiting = OpenSpan::entering(between.outer.clone());
    state.range = None;
    state.span.replace(waiting)?.end(false);
    Some(scope.clone())
}

/// Starts the next span of a scope that was interrupted by the span whose context is `sibling`.
pub(super) fn resume(scope: &Bound<'_, Scope>, sibling: &SpanContext) {
    let mut state = scope.borrow_mut();
    let (true, Some(between), Some(phase)) = (state.is_open, &state.between, &state.phase) else { return };
    let context = between.outer.following(sibling);
    let phase = phase.bind(scope.py()).clone();
    let phase = phase.to_string_lossy();
    let builder =
        SpanBuilder::new(Some(&context), &phase).or_else(|| SpanBuilder::for_capture(Some(&context), &phase));
    // A refusal cannot be raised from here. That time then shows as its parent's own.
    if let Some(Ok(span)) = builder.map(SpanBuilder::start) {
        state.span = Some(span);
        drop(state);
        if let Some(range) = Range::open(scope.py(), &phase) {
            scope.borrow_mut().range = Some(range);
        }
    }
}
