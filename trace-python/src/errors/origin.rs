//! Decides whether an exception comes from tracing or from the engine. The engine's can surface inside our
//! calls, since Python runs a signal handler between any two instructions.
//!
//! Nothing here runs Python bytecode, so no further handler can interrupt the decision.

use pyo3::exceptions::{PyException, PyMemoryError, PyStopIteration};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyInt, PyTuple};

/// Linux has signals 1 to 64.
const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

struct Interpreter {
    get_signal_handler: Py<PyAny>,
    raise_opcode: u8,
}

static INTERPRETER: PyOnceLock<Interpreter> = PyOnceLock::new();

/// Called at import, since a later import can fail for want of a file descriptor.
pub(crate) fn prepare(py: Python<'_>) -> PyResult<()> {
    let interpreter = Interpreter {
        // `signal.getsignal` is a wrapper in Python around this.
        get_signal_handler: py.import("_signal")?.getattr("getsignal")?.unbind(),
        raise_opcode: py.import("opcode")?.getattr("opmap")?.get_item("RAISE_VARARGS")?.extract()?,
    };
    INTERPRETER.get_or_init(py, || interpreter);
    Ok(())
}

#[derive(PartialEq)]
pub(super) enum Origin {
    /// Our code, or a recipe's.
    Tracing,
    /// `KeyboardInterrupt` and its like, or an exception from a signal handler.
    Interruption,
    /// It looks like one that was sent with `PyThreadState_SetAsyncExc`.
    AnotherThread,
}

/// Whether it would have been raised without us.
pub(super) fn is_from_engine(py: Python<'_>, error: &PyErr) -> bool {
    origin(py, error) != Origin::Tracing
}

#[cold]
pub(super) fn origin(py: Python<'_>, error: &PyErr) -> Origin {
    if !error.is_instance_of::<PyException>(py) {
        return Origin::Interruption;
    }
    let Some(interpreter) = INTERPRETER.get(py) else { return Origin::Tracing };
    let next = |entry: &Bound<'_, PyAny>| {
        entry.getattr(intern!(py, "tb_next")).ok().filter(|next| !next.is_none()).map(Bound::unbind)
    };
    let first = error.traceback(py).map(Bound::into_any);
    let traceback: Vec<_> =
        std::iter::successors(first, |entry| next(entry).map(|next| next.into_bound(py))).collect();
    let mut frames = traceback.iter().filter_map(|entry| entry.getattr(intern!(py, "tb_frame")).ok());
    let handlers = interpreter.handlers_code(py);
    if frames.any(|frame| is_signal_handler(&frame, &handlers).unwrap_or(false)) {
        Origin::Interruption
    } else if traceback.last().is_some_and(|last| interpreter.was_sent(error, last).unwrap_or(false)) {
        Origin::AnotherThread
    } else {
        Origin::Tracing
    }
}

/// Recognises a handler by its code, or else by its arguments: it may have uninstalled itself before it
/// raised, or have deleted its arguments, but seldom both.
fn is_signal_handler(frame: &Bound<'_, PyAny>, handlers: &[Bound<'_, PyAny>]) -> PyResult<bool> {
    let code = frame.getattr("f_code")?;
    if handlers.iter().any(|handler| handler.is(&code)) {
        return Ok(true);
    }
    // A handler's last two arguments are the signal's number and the frame that it interrupts.
    let interrupted = frame.getattr("f_back")?;
    let is_signal = |number: &Bound<'_, PyAny>| {
        number.is_instance_of::<PyInt>() && number.extract().is_ok_and(|number| SIGNALS.contains(&number))
    };
    let arguments = positional_arguments(frame, &code)?;
    Ok(!interrupted.is_none()
        && arguments.windows(2).any(|pair| is_signal(&pair[0]) && pair[1].is(&interrupted)))
}

/// The arguments that the function has not deleted, with `*args` spread out.
fn positional_arguments<'py>(
    frame: &Bound<'py, PyAny>,
    code: &Bound<'py, PyAny>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    const CO_VARARGS: usize = 4;
    let number = |name| code.getattr(name)?.extract::<usize>();
    let names = code.getattr("co_varnames")?;
    let locals = frame.getattr("f_locals")?;
    let value = |index: usize| locals.get_item(names.get_item(index).ok()?).ok();
    let named_count = number("co_argcount")?;
    let mut arguments: Vec<_> = (0..named_count).filter_map(value).collect();
    if number("co_flags")? & CO_VARARGS != 0
        && let Some(rest) = value(named_count + number("co_kwonlyargcount")?)
    {
        arguments.extend(rest.cast_into_exact::<PyTuple>()?);
    }
    Ok(arguments)
}

impl Interpreter {
    /// The code of each installed handler that is a function or a method.
    fn handlers_code<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyAny>> {
        let code_of = |signal| {
            let handler = self.get_signal_handler.bind(py).call1((signal,)).ok()?;
            // These are the types' names in C. Asking any other object could run its `__getattr__`.
            let kind = handler.get_type().name().ok()?;
            if kind == "function" || kind == "method" { handler.getattr("__code__").ok() } else { None }
        };
        SIGNALS.filter_map(code_of).collect()
    }

    /// Whether another thread seems to have sent the exception. Only a class can be sent, so it has no
    /// arguments, and it appears at an instruction that is not a `raise`. The interpreter's own
    /// `StopIteration` and `MemoryError` look the same, and are ruled out.
    fn was_sent(&self, error: &PyErr, innermost: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = innermost.py();
        if error.is_instance_of::<PyStopIteration>(py) || error.is_instance_of::<PyMemoryError>(py) {
            return Ok(false);
        }
        let bytecode = innermost.getattr("tb_frame")?.getattr("f_code")?.getattr("co_code")?;
        let opcode: u8 = bytecode.get_item(innermost.getattr("tb_lasti")?)?.extract()?;
        Ok(opcode != self.raise_opcode && error.value(py).getattr("args")?.is_empty()?)
    }
}
