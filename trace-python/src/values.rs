//! Turns Python objects into fields, members and streams. No tensor's values are read, nothing is
//! turned into text with `str`, and no object is kept.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString, PyTuple};
use smallvec::SmallVec;
use trace_runtime::__private::Value;
use trace_runtime::{Member, Stream, TensorShape};

use crate::errors::or_else;

pub(crate) fn with_field(object: &Bound<'_, PyAny>, add: &mut dyn FnMut(Value<'_>)) -> PyResult<()> {
    // Most fields are small ints, so those are tried first.
    if object.is_exact_instance_of::<PyInt>()
        && let Ok(number) = object.extract()
    {
        add(Value::Signed(number));
        return Ok(());
    }
    let py = object.py();
    let kind = object.get_type();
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
        // A `longdouble` has no Python type, so its `item` is itself.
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
    let py = object.py();
    // Asking for an attribute that is not there is slow.
    let is_plain = object.is_instance_of::<PyInt>()
        || object.is_instance_of::<PyString>()
        || object.is_instance_of::<PyFloat>()
        || object.is_instance_of::<PyTuple>();
    if !is_plain
        && let Some(is_cuda) = object.getattr_opt(intern!(py, "is_cuda"))?
        && or_else(py, is_cuda.is_truthy(), || Ok(true))?
    {
        return Err(PyTypeError::new_err(
            "reading a CUDA tensor would synchronize; use a copy that is on the host",
        ));
    }
    Ok(object)
}

pub(crate) fn members(batch: &Bound<'_, PyAny>) -> PyResult<Vec<Member>> {
    let member = |item: PyResult<Bound<'_, PyAny>>| {
        // A member has three or four parts. A fifth is read only to refuse it.
        let parts = item?.try_iter()?.take(5).collect::<PyResult<Vec<_>>>()?;
        let ([id, prefix, new], [] | [_]) = parts.split_first_chunk().ok_or_else(bad_member)? else {
            return Err(bad_member());
        };
        let count = |tokens| or_else(batch.py(), on_host(tokens)?.extract::<usize>(), || Err(bad_member()));
        let prefix = count(prefix)?;
        let new = count(new)?;
        let is_prefilling = parts.get(3).map(|flag| on_host(flag)?.is_truthy()).transpose()?;
        Ok(match is_prefilling {
            Some(false) => Member::decode("", prefix, new),
            Some(true) if id.is_none() => Member::unnamed_prefill(prefix, new),
            None if id.is_none() => Member::unnamed(prefix, new),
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
    let py = object.py();
    let handle = or_else(py, object.extract(), || object.getattr(intern!(py, "cuda_stream"))?.extract());
    let handle = or_else(py, handle, || {
        Err(PyTypeError::new_err("a stream is a CUstream handle as an int, or a torch.cuda.Stream"))
    })?;
    // SAFETY: Python cannot prove it. The API asks for a live handle, as PyTorch's own does.
    Ok(Some(unsafe { Stream::from_raw(handle) }))
}
