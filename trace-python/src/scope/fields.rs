//! The forms in which a row's fields arrive from Python.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::errors::{evaluate, evaluate_with};

pub(crate) enum Fields {
    Values(Py<PyDict>),
    Lambdas(Py<PyDict>),
    /// After the phase, `site` has a tuple for each field: its name, and the steps that lead from its root to its value.
    /// A step is an attribute's name, or `None` for a call. So `self.layer` needs no lambda, which is slow to make.
    Site {
        site: Py<PyTuple>,
        roots: Py<PyTuple>,
    },
}

impl Fields {
    /// Gives `visit` each name, and the way to its value.
    #[inline]
    pub(super) fn try_for_each<'py>(
        &self,
        py: Python<'py>,
        mut visit: impl FnMut(&str, &dyn Fn() -> PyResult<Bound<'py, PyAny>>) -> PyResult<()>,
    ) -> PyResult<()> {
        let (site, roots) = match self {
            Self::Site { site, roots } => (site.bind(py), roots.bind(py)),
            Self::Values(table) | Self::Lambdas(table) => {
                for (name, object) in table.bind(py) {
                    let value =
                        || if let Self::Lambdas(_) = self { evaluate(&object) } else { Ok(object.clone()) };
                    visit(name.cast::<PyString>()?.to_str()?, &value)?;
                }
                return Ok(());
            }
        };
        for (index, root) in roots.iter_borrowed().enumerate() {
            let field = site.get_borrowed_item(1 + index)?.cast::<PyTuple>()?;
            let value = || {
                let steps = (1..field.len()).map(|step| field.get_borrowed_item(step));
                steps.into_iter().try_fold(root.to_owned(), |object, step| take_step(&object, step?))
            };
            visit(field.get_borrowed_item(0)?.cast::<PyString>()?.to_str()?, &value)?;
        }
        Ok(())
    }
}

#[inline]
fn take_step<'py>(object: &Bound<'py, PyAny>, step: Borrowed<'_, 'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if step.is_none() {
        return evaluate(object);
    }
    let name = step.cast::<PyString>()?;
    evaluate_with(object.py(), || object.getattr(&*name))
}
