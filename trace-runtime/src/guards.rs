//! The guards that Rust code holds while a span or chunk is open.

use std::marker::PhantomData;
use std::thread::panicking;

use crate::admission::BoundExceeded;
use crate::chunking::ChunkDraft;
use crate::member::Member;
use crate::nesting::Nesting;
use crate::recorder::is_active;
use crate::recording::{Draft, Work};
use crate::stack::{self, Token};
use crate::watching::{SKIPPED_STEP, watch, watch_collective};

/// What every guard is made of. It is `Send` so that instrumented futures stay `Send`; `Task`
/// carries its entry to the next thread.
pub struct Probe {
    token: Option<Token>,
    failed: bool,
    was_panicking: bool,
}

impl Probe {
    /// Records nothing.
    #[inline(always)]
    pub fn inert() -> Self {
        Self { token: None, failed: false, was_panicking: false }
    }

    #[inline(always)]
    fn holding(work: Work) -> Self {
        Self { token: stack::push(work), failed: false, was_panicking: panicking() }
    }

    /// With `true`, any way out but `finish` or `observe` is a failure, as `?` is.
    #[inline(always)]
    pub fn expecting_finish(mut self, expecting: bool) -> Self {
        self.failed = expecting;
        self
    }

    /// Ends as a success once `value` has been computed.
    #[inline(always)]
    pub fn finish<T>(mut self, value: T) -> T {
        self.failed = false;
        value
    }

    /// Takes the outcome from a function's return value.
    #[inline(always)]
    pub fn observe<R>(&mut self, failure_test: Option<fn(&R) -> bool>, value: &R) {
        self.failed = failure_test.is_some_and(|is_failure| is_failure(value));
    }

    /// Ends what this holds as a success, and holds what `open` makes instead.
    #[inline]
    pub fn reopen(&mut self, open: impl FnOnce() -> Self) {
        let expecting = self.failed;
        std::mem::replace(self, Self::inert()).finish(());
        *self = open().expecting_finish(expecting);
    }

    /// The public guard for a span.
    #[inline(always)]
    pub fn into_span(self) -> Span {
        Span(self, PhantomData)
    }

    /// The public guard for a chunk.
    #[inline(always)]
    pub fn into_chunk(self) -> Chunk {
        Chunk(self, PhantomData)
    }
}

impl Drop for Probe {
    #[inline]
    fn drop(&mut self) {
        if let Some(token) = self.token {
            stack::end(token, self.failed || (panicking() && !self.was_panicking));
        }
    }
}

/// Opens a span. `describe` runs only if the span is recorded. With no `phase` it must give the name
/// first, which lets a literal be packed at compile time.
#[inline(always)]
pub fn try_open_span(phase: Option<&str>, describe: impl FnOnce(&mut Draft)) -> Result<Probe, BoundExceeded> {
    #[inline(never)]
    fn open(phase: Option<&str>, describe: impl FnOnce(&mut Draft)) -> Result<Probe, BoundExceeded> {
        let Some(mut draft) = draft(phase) else { return Ok(watch_if_collective(phase)) };
        describe(&mut draft);
        start(draft)
    }
    if is_active() { open(phase, describe) } else { Ok(Probe::inert()) }
}

// These three are not generic, so each call site adds little code.
fn draft(phase: Option<&str>) -> Option<Draft> {
    let mut draft = stack::with_innermost(Draft::unnamed)?;
    phase.inspect(|phase| draft.name(phase));
    Some(draft)
}

fn watch_if_collective(phase: Option<&str>) -> Probe {
    let work = phase.and_then(|phase| stack::with_innermost(|outer| watch_collective(outer, phase)));
    work.map_or(Probe::inert(), Probe::holding)
}

fn start(draft: Draft) -> Result<Probe, BoundExceeded> {
    Ok(Probe::holding(draft.start()?))
}

/// Like `try_open_span`, but a refusal panics.
#[inline(always)]
#[track_caller]
pub fn open_span(phase: Option<&str>, describe: impl FnOnce(&mut Draft)) -> Probe {
    match try_open_span(phase, describe) {
        Ok(probe) => probe,
        Err(refusal) => panic!("{refusal}"),
    }
}

/// Writes a note. `describe` runs only if it is recorded.
#[inline]
pub fn note(phase: Option<&str>, describe: impl FnOnce(&mut Draft)) {
    if let Some(mut draft) = is_active().then(|| draft(phase)).flatten() {
        describe(&mut draft);
        draft.note();
    }
}

/// Opens a chunk if `describe` returns true, and otherwise only watches the step. `describe` runs only if there is a recorder.
#[inline]
pub fn open_chunk(describe: impl FnOnce(&mut ChunkDraft) -> bool) -> Probe {
    let Some(mut draft) = is_active().then(|| stack::with_innermost(ChunkDraft::new)).flatten() else {
        return Probe::inert();
    };
    if describe(&mut draft) {
        return Probe::holding(draft.start());
    }
    stack::with_innermost(|outer| watch(outer, SKIPPED_STEP, false)).map_or(Probe::inert(), Probe::holding)
}

/// Keeps a guard on the thread whose stack holds its entry.
type NotSend = PhantomData<*const ()>;

/// An open span, made by [`span!`](crate::span!). It ends when dropped, as failed if a panic drops it.
#[must_use = "the span ends when this is dropped; bind it, as in `let _span = ...`"]
pub struct Span(Probe, NotSend);

impl Span {
    /// Marks the row as failed.
    pub fn fail(&mut self) {
        self.0.failed = true;
    }
}

/// An open chunk. It closes when dropped, as failed if a panic drops it.
#[must_use = "the chunk closes when this is dropped; bind it, as in `let _chunk = ...`"]
pub struct Chunk(Probe, NotSend);

impl Chunk {
    /// Marks `chunk.total` as failed. `#[trace_execution(chunk = ..)]` does this for an `Err`.
    pub fn fail(&mut self) {
        self.0.failed = true;
    }

    /// A handle by which other threads join this chunk.
    pub fn handle(&self) -> ChunkHandle {
        ChunkHandle(self.0.token.and_then(stack::nesting_of).map(|nesting| nesting.for_other_thread()))
    }
}

/// Opens a chunk: one step of the engine, over these requests in batch order.
///
/// By default it is timed only if one of them is prefilling. [`chunk!`](crate::chunk!) also takes
/// a stream and fields.
pub fn chunk(members: impl IntoIterator<Item = Member>) -> Chunk {
    let describe = |draft: &mut ChunkDraft| {
        draft.members(members);
        true
    };
    open_chunk(describe).into_chunk()
}

/// A handle to the calling thread's chunk. Spans that join it are children of the span open now.
pub fn current_chunk() -> ChunkHandle {
    let innermost = || stack::with_innermost(|nesting| Some(nesting?.for_other_thread()));
    ChunkHandle(is_active().then(innermost).flatten())
}

/// Lets another thread record into a chunk for as long as that chunk is open.
#[derive(Clone)]
pub struct ChunkHandle(Option<Nesting>);

impl ChunkHandle {
    /// Puts the calling thread's spans in the chunk, on its rank, until the guard is dropped.
    pub fn join(&self) -> Entered {
        Entered::new(self.0.clone())
    }
}

/// The calling thread is in a chunk or a recorder until this is dropped.
#[must_use = "the thread leaves when this is dropped; bind it, as in `let _entered = ...`"]
pub struct Entered {
    _probe: Probe,
    _not_send: NotSend,
}

impl Entered {
    pub(crate) fn new(nesting: Option<Nesting>) -> Self {
        let probe = nesting.map_or(Probe::inert(), |nesting| Probe::holding(Work::entering(nesting)));
        Self { _probe: probe, _not_send: PhantomData }
    }
}

macro_rules! opaque_debug {
    ($($name:ident)*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
opaque_debug!(Span Chunk ChunkHandle Entered);
