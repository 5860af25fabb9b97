//! Puts probes on a PyTorch model's modules for as long as one chunk lasts. `_modules.py` chooses them.
//!
//! No Python code runs while they go on or come off, so no signal can leave a model half changed.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

/// If a module has this attribute, PyTorch calls it in place of the module. Copies and pickles leave it out.
fn attribute(py: Python<'_>) -> &Bound<'_, PyString> {
    intern!(py, "_compiled_call_impl")
}

struct Attachment {
    attributes: Py<PyDict>,
    probe: Py<PyAny>,
    replaced: Option<Py<PyAny>>,
}

/// Dropping it takes the probes off.
pub(super) struct Attached(Vec<Attachment>);

impl Attached {
    /// `probes` has each module's `__dict__`, and what to call in place of the module.
    pub(super) fn new(probes: &Bound<'_, PyAny>) -> PyResult<Self> {
        let name = attribute(probes.py());
        let mut attached = Self(Vec::new());
        for (attributes, probe) in probes.extract::<Vec<(Bound<'_, PyDict>, Py<PyAny>)>>()? {
            let replaced = attributes.get_item(name)?.map(Bound::unbind);
            attributes.set_item(name, &probe)?;
            attached.0.push(Attachment { attributes: attributes.unbind(), probe, replaced });
        }
        Ok(attached)
    }
}

impl Attachment {
    fn undo(self, py: Python<'_>) -> PyResult<()> {
        let attributes = self.attributes.bind(py);
        // The engine may have compiled the module meanwhile.
        if !attributes.get_item(attribute(py))?.is_some_and(|current| current.is(&self.probe)) {
            return Ok(());
        }
        match self.replaced {
            Some(replaced) => attributes.set_item(attribute(py), replaced),
            None => attributes.del_item(attribute(py)),
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            for attachment in self.0.drain(..) {
                // Changing a key that is there cannot fail.
                let _ = attachment.undo(py);
            }
        });
    }
}
