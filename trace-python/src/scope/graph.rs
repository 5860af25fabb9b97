//! A recipe's `[[graph]]`: work that captures CUDA graphs.

use pyo3::prelude::*;
use trace_runtime::__private::{OpenSpan, SpanContext, prepare_marks};

use super::innermost::Innermost;
use super::modules::Attached;
use super::{Plan, Scope};
use crate::errors::{contained, evaluate};
use crate::hooks;

pub(super) struct Capturing {
    is_decode_only: bool,
    /// A lambda that gives the probes for a model's modules.
    modules: Option<Py<PyAny>>,
}

impl Capturing {
    pub(super) fn start(&self, py: Python<'_>, innermost: &Innermost<'_>) -> PyResult<Scope> {
        let context = innermost.with_context(|outer| SpanContext::capturing(outer, self.is_decode_only));
        let mut scope = Scope { span: context.map(OpenSpan::entering), ..Scope::default() };
        if scope.span.is_none() || self.is_decode_only {
            return Ok(scope);
        }
        // The engine may go straight into a capture, where this cannot be done.
        if let Some(stream) = hooks::current_stream(py)? {
            prepare_marks(&stream);
        }
        if let Some(modules) = &self.modules {
            let attached = evaluate(modules.bind(py)).and_then(|probes| Attached::new(&probes));
            scope.modules = contained(py, "modules", "a graph", attached)?;
        }
        Ok(scope)
    }
}

#[pyfunction]
pub(crate) fn graph(is_decode_only: bool, modules: Option<Py<PyAny>>) -> Scope {
    Scope::planned(Plan::Graph(Capturing { is_decode_only, modules }))
}

/// Whether probes leave marks in graphs.
#[pyfunction]
pub(crate) fn marks_graphs() -> bool {
    SpanContext::capturing(None, false).is_some()
}
