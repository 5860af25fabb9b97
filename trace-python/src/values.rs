//! Turns Python objects into fields, members and streams. No tensor's values are read, nothing is
//! turned into text with `str`, and no object is kept.

use std::collections::BTreeSet;
use std::sync::Mutex;

use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use smallvec::SmallVec;
use trace_runtime::__private::{Value, warn};
use trace_runtime::{Member, Stream, TensorShape};

pub(crate) fn warn_once(key: &str, message: impl std::fmt::Display) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if WARNED.lock().is_ok_and(|mut warned| warned.insert(key.into())) {
        warn(message);
    }
}

/// Keeps an error of ours, or of a recipe, from the engine. `KeyboardInterrupt` and `SystemExit`
/// are the engine's, and pass.
pub(crate) fn contained<T>(
    py: Python<'_>,
    what: &str,
    phase: &str,
    result: PyResult<T>,
) -> PyResult<Option<T>> {
    match result {
        Err(error) if error.is_instance_of::<PyException>(py) => {
            let subject = if phase.is_empty() { what.into() } else { format!("`{what}` of {phase}") };
            let cause = error.to_string().replace('\n', " ");
            warn_once(&subject, format_args!("{subject} failed, so it is left out (said once): {cause}"));
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub(crate) fn with_field(object: &Bound<'_, PyAny>, add: &mut dyn FnMut(Value<'_>)) -> PyResult<()> {
    if let Some(number) = object.is_exact_instance_of::<PyInt>().then(|| object.extract().ok()).flatten() {
        add(Value::Signed(number));
        return Ok(());
    }
    let (py, kind) = (object.py(), object.get_type());
    if let Ok(flag) = object.cast::<PyBool>() {
        add(Value::Bool(flag.is_true()));
    } else if object.is_instance_of::<PyInt>() {
        let wide = || object.extract().map(Value::Unsigned).or_else(|_| object.extract().map(Value::Float));
        add(object.extract().map(Value::Signed).or_else(|_| wide())?);
    } else if let Ok(number) = object.cast::<PyFloat>() {
        add(Value::Float(number.value()));
    } else if let Ok(text) = object.cast::<PyString>() {
        add(Value::Text(&text.to_string_lossy()));
    } else if object.is_none() {
        add(Value::Null);
    } else if kind.hasattr(intern!(py, "element_size"))? {
        with_tensor(object, object.call_method0(intern!(py, "element_size"))?.extract()?, add)?;
    } else if kind.hasattr(intern!(py, "itemsize"))? && kind.hasattr(intern!(py, "__len__"))? {
        with_tensor(object, object.getattr(intern!(py, "itemsize"))?.extract()?, add)?;
    } else if kind.module()? == "numpy" && kind.hasattr(intern!(py, "__float__"))? {
        let plain = object.call_method0(intern!(py, "item"))?;
        if plain.get_type().is(&kind) {
            add(Value::Float(object.extract()?))
        } else {
            with_field(&plain, add)?
        }
    } else {
        let name = kind.name()?;
        return Err(PyTypeError::new_err(format!(
            "a field is a number, bool, str, None or tensor, not {name}"
        )));
    }
    Ok(())
}

fn with_tensor(
    tensor: &Bound<'_, PyAny>,
    element_bytes: usize,
    add: &mut dyn FnMut(Value<'_>),
) -> PyResult<()> {
    let mut dims = SmallVec::<[usize; 8]>::new();
    for dim in tensor.getattr(intern!(tensor.py(), "shape"))?.try_iter()? {
        // Only a plain int: asking a symbolic size for its value would change what is compiled.
        dims.push(dim?.cast::<PyInt>()?.extract()?);
    }
    add(Value::Tensor(TensorShape::new(&dims, element_bytes)));
    Ok(())
}

/// Refuses a tensor on a GPU, since reading one waits for its stream.
pub(crate) fn on_host<'a, 'py>(object: &'a Bound<'py, PyAny>) -> PyResult<&'a Bound<'py, PyAny>> {
    let is_cuda = intern!(object.py(), "is_cuda");
    if !object.is_instance_of::<PyInt>()
        && object.getattr_opt(is_cuda)?.is_some_and(|flag| flag.is_truthy().unwrap_or(true))
    {
        return Err(PyTypeError::new_err(
            "reading a CUDA tensor would synchronize; use a copy that is on the host",
        ));
    }
    Ok(object)
}

pub(crate) fn members(batch: &Bound<'_, PyAny>) -> PyResult<Vec<Member>> {
    let member = |item: PyResult<Bound<'_, PyAny>>| {
        let parts = item?.try_iter()?.take(5).collect::<PyResult<Vec<_>>>()?;
        let ([id, prefix, new], [] | [_]) = parts.split_first_chunk().ok_or_else(bad_member)? else {
            return Err(bad_member());
        };
        let count = |tokens| on_host(tokens)?.extract::<usize>().map_err(|_| bad_member());
        let (prefix, new) = (count(prefix)?, count(new)?);
        let is_prefilling = parts.get(3).map(|flag| on_host(flag)?.is_truthy()).transpose()?;
        Ok(match is_prefilling {
            Some(false) => Member::decode("", prefix, new),
            _ if id.is_none() => Member::unnamed(prefix, new),
            _ => Member::prefill(on_host(id)?.str()?.to_string_lossy(), prefix, new),
        })
    };
    batch.try_iter()?.map(member).collect()
}

fn bad_member() -> PyErr {
    PyValueError::new_err(
        "a member is (id, prefix_tokens, new_tokens[, prefilling]), with counts that are not negative",
    )
}

pub(crate) fn stream(object: &Bound<'_, PyAny>) -> PyResult<Option<Stream>> {
    if object.is_none() {
        return Ok(None);
    }
    let handle = object.extract().or_else(|_| object.getattr(intern!(object.py(), "cuda_stream"))?.extract());
    let handle = handle.map_err(|_| {
        PyTypeError::new_err("a stream is a CUstream handle as an int, or a torch.cuda.Stream")
    })?;
    // SAFETY: Python cannot prove it. The API asks for a live handle, as PyTorch's own does.
    Ok(Some(unsafe { Stream::from_raw(handle) }))
}
