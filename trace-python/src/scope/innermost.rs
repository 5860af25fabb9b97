//! Finds the innermost open scope.
//!
//! A context variable gives each thread and each asyncio task its own. A generator shares its
//! caller's context, so the scopes that it opens are kept by its frame instead, and count only
//! while that frame runs.
//!
//! Setting that variable would be the costliest part of a probe. A probe in a plain function cannot be suspended, so
//! its thread keeps it instead. It counts only for as long as the variable gives what it gave when the probe opened.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;
use pyo3::{ffi, intern};
use trace_runtime::__private::SpanContext;

use super::Scope;

/// `CO_GENERATOR | CO_ASYNC_GENERATOR`
const GENERATOR_FLAGS: u32 = 0x20 | 0x200;

/// What a scope was opened inside.
#[derive(Default)]
pub(crate) struct Links {
    /// What was innermost in the same context, or the same generator, when it opened.
    outer: Option<Py<Scope>>,
    /// The address of the generator's scope that was innermost when it opened, if any.
    generator_scope: Option<usize>,
    /// The address of the generator frame that owns it.
    pub(crate) generator: Option<usize>,
    /// For one that its thread keeps: the one that it kept before.
    earlier_in_thread: Option<InThread>,
    is_in_thread: bool,
}

/// Where an open scope is found.
#[derive(Clone, Copy)]
pub(crate) enum Keeper {
    Context,
    /// The frame at this address.
    Generator(usize),
    Thread,
}

impl Keeper {
    pub(crate) fn of(generator: Option<usize>) -> Self {
        generator.map_or(Self::Context, Self::Generator)
    }
}

struct InThread {
    scope: Py<Scope>,
    /// The address of the scope that the context variable gave when it opened, or 0.
    base: usize,
}

thread_local! {
    /// Never dropped, since a thread that ends inside a probe does not hold the GIL.
    static IN_THREAD: Cell<ManuallyDrop<Option<InThread>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn replace_in_thread(latest: Option<InThread>) -> Option<InThread> {
    ManuallyDrop::into_inner(IN_THREAD.replace(ManuallyDrop::new(latest)))
}

/// The thread's latest scope, if it was opened on `base`.
#[inline]
fn in_thread(py: Python<'_>, base: usize) -> Option<Bound<'_, Scope>> {
    IN_THREAD.with(|cell| {
        let latest = cell.replace(ManuallyDrop::new(None));
        let scope =
            latest.as_ref().filter(|latest| latest.base == base).map(|latest| latest.scope.bind(py).clone());
        cell.set(latest);
        scope
    })
}

/// The innermost open scope of the caller's context, and that of the generators that it runs in.
pub(crate) struct Innermost<'py> {
    in_context: Option<Bound<'py, Scope>>,
    in_generator: Option<Bound<'py, Scope>>,
    base: usize,
}

/// The same, in a form that can be stored.
pub(crate) struct Found {
    in_context: Option<Py<Scope>>,
    in_generator: Option<Py<Scope>>,
    base: usize,
}

impl Found {
    pub(crate) fn bind(self, py: Python<'_>) -> Innermost<'_> {
        let bound = |scope: Option<Py<Scope>>| scope.map(|scope| scope.into_bound(py));
        Innermost {
            in_context: bound(self.in_context),
            in_generator: bound(self.in_generator),
            base: self.base,
        }
    }
}

/// The bound methods of the context variable that holds the latest scope.
struct Variable {
    get: Py<PyAny>,
    set: Py<PyAny>,
}

fn variable(py: Python<'_>) -> PyResult<&Variable> {
    static VARIABLE: PyOnceLock<Variable> = PyOnceLock::new();
    VARIABLE.get_or_try_init(py, || {
        let default = [("default", py.None())].into_py_dict(py)?;
        let variable =
            py.import("contextvars")?.call_method("ContextVar", ("prefill_trace",), Some(&default))?;
        Ok(Variable { get: variable.getattr("get")?.unbind(), set: variable.getattr("set")?.unbind() })
    })
}

/// Called at import, since a later import can fail for want of a file descriptor.
pub(crate) fn prepare(py: Python<'_>) -> PyResult<()> {
    variable(py).map(drop)
}

/// Each generator frame's latest scope. It is only locked with the GIL held, and never across a call.
fn generators() -> MutexGuard<'static, BTreeMap<usize, Py<Scope>>> {
    static GENERATORS: Mutex<BTreeMap<usize, Py<Scope>>> = Mutex::new(BTreeMap::new());
    GENERATORS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The nearest open scope, from `scope` outward.
fn open_from(mut scope: Bound<'_, Scope>) -> Option<Bound<'_, Scope>> {
    loop {
        let outer = match &*scope.borrow() {
            state if state.is_open => None,
            state => Some(state.links.outer.as_ref()?.bind(scope.py()).clone()),
        };
        let Some(outer) = outer else { return Some(scope) };
        scope = outer;
    }
}

fn outward(first: Option<Bound<'_, Scope>>) -> impl Iterator<Item = Bound<'_, Scope>> {
    std::iter::successors(first, |scope| {
        open_from(scope.borrow().links.outer.as_ref()?.bind(scope.py()).clone())
    })
}

fn innermost_frame(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    // SAFETY: the GIL is held, and the function returns a borrowed frame or null.
    unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }
}

fn frames(py: Python<'_>) -> impl Iterator<Item = Bound<'_, PyAny>> {
    std::iter::successors(innermost_frame(py), move |frame| {
        frame.getattr(intern!(py, "f_back")).ok().filter(|back| !back.is_none())
    })
}

fn latest_of(py: Python<'_>, frame: usize) -> Option<Bound<'_, Scope>> {
    let latest = generators().get(&frame).map(|scope| scope.bind(py).clone());
    open_from(latest?)
}

pub(crate) fn find(py: Python<'_>) -> PyResult<Innermost<'_>> {
    let latest = variable(py)?.get.bind(py).call0()?;
    let in_variable = latest.cast_into_exact().ok().and_then(open_from);
    let base = in_variable.as_ref().map_or(0, |scope| scope.as_ptr() as usize);
    let in_context = in_thread(py, base).or(in_variable);
    let has_generators = !generators().is_empty();
    let in_generator = if has_generators {
        frames(py).find_map(|frame| latest_of(py, frame.as_ptr() as usize))
    } else {
        None
    };
    Ok(Innermost { in_context, in_generator, base })
}

impl<'py> Innermost<'py> {
    pub(crate) fn unbind(self) -> Found {
        Found {
            in_context: self.in_context.map(Bound::unbind),
            in_generator: self.in_generator.map(Bound::unbind),
            base: self.base,
        }
    }

    fn generator_address(&self) -> Option<usize> {
        self.in_generator.as_ref().map(|scope| scope.as_ptr() as usize)
    }

    /// The context's scope is the inner one only if it opened inside the generator's.
    pub(super) fn scope(&self) -> Option<&Bound<'py, Scope>> {
        let is_inner = |scope: &&Bound<'_, Scope>| {
            self.in_generator.is_none() || scope.borrow().links.generator_scope == self.generator_address()
        };
        self.in_context.as_ref().filter(is_inner).or(self.in_generator.as_ref())
    }

    /// `read` must not call into Python.
    pub(crate) fn with_context<T>(&self, read: impl FnOnce(Option<&SpanContext>) -> T) -> T {
        read(self.scope().map(Bound::borrow).as_ref().and_then(|scope| scope.context()))
    }

    /// The open scopes, innermost first.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = Bound<'py, Scope>> {
        outward(self.scope().cloned()).chain(outward(self.in_context.clone()))
    }

    /// Makes `scope` the innermost.
    pub(crate) fn push(self, scope: &Bound<'py, Scope>, keeper: Keeper) -> PyResult<()> {
        let py = scope.py();
        let generator_scope = self.generator_address();
        let links = |outer: Option<Bound<'_, Scope>>| Links {
            outer: outer.map(Bound::unbind),
            generator_scope,
            ..Links::default()
        };
        let frame = match keeper {
            Keeper::Generator(frame) => frame,
            Keeper::Context => {
                scope.borrow_mut().links = links(self.in_context);
                return variable(py)?.set.bind(py).call1((scope,)).map(drop);
            }
            Keeper::Thread => {
                let earlier =
                    replace_in_thread(Some(InThread { scope: scope.clone().unbind(), base: self.base }));
                scope.borrow_mut().links =
                    Links { earlier_in_thread: earlier, is_in_thread: true, ..links(self.in_context) };
                return Ok(());
            }
        };
        let outer = latest_of(py, frame);
        scope.borrow_mut().links = Links { generator: Some(frame), ..links(outer) };
        // Dropping a scope can run Python code, so that must wait until the lock is released.
        let replaced = generators().insert(frame, scope.clone().unbind());
        drop(replaced);
        Ok(())
    }
}

/// Unlinks a scope that has closed. The context variable is not reset: lookups skip closed scopes, and a
/// scope may close in another context than the one that it opened in.
pub(crate) fn pop(scope: &Bound<'_, Scope>) {
    let mut state = scope.borrow_mut();
    if state.links.is_in_thread {
        drop(state);
        return pop_closed_from_thread(scope.py());
    }
    let generator = state.links.generator;
    let open_outer = state.links.outer.as_ref().and_then(|outer| open_from(outer.bind(scope.py()).clone()));
    let closed_outer = std::mem::replace(&mut state.links.outer, open_outer.map(Bound::unbind));
    // Dropping a scope can run Python code, so the borrow and the lock end first.
    drop(state);
    drop(closed_outer);
    if let Some(frame) = generator.filter(|&frame| latest_of(scope.py(), frame).is_none()) {
        let removed = generators().remove(&frame);
        drop(removed);
    }
}

/// Under greenlets, a scope may close while one that opened later is open. It then goes when that one does.
fn pop_closed_from_thread(py: Python<'_>) {
    let mut latest = replace_in_thread(None);
    while let Some(top) = latest {
        let mut state = top.scope.borrow_mut(py);
        if state.is_open {
            drop(state);
            replace_in_thread(Some(top));
            return;
        }
        latest = state.links.earlier_in_thread.take();
    }
}

/// The calling frame's address, if it is a generator's. One behind `@contextmanager` does not
/// count, since it means its scope to cover the caller.
pub(crate) fn calling_generator(py: Python<'_>) -> PyResult<Option<usize>> {
    let Some(frame) = innermost_frame(py) else { return Ok(None) };
    // SAFETY: the GIL is held, `frame` is a frame, and the function returns a new reference.
    let code = unsafe { Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(frame.as_ptr().cast()).cast()) };
    let flags: u32 = code.getattr(intern!(py, "co_flags"))?.extract()?;
    if flags & GENERATOR_FLAGS == 0 {
        return Ok(None);
    }
    if let Some(caller) = frames(py).nth(1) {
        let name = caller.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_name"))?;
        let is_manager = ["__enter__", "__aenter__"].iter().any(|enter| name.eq(enter).unwrap_or(false));
        if is_manager {
            return Ok(None);
        }
    }
    Ok(Some(frame.as_ptr() as usize))
}
