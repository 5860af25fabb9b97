//! What the macros expand to: opening a span, a chunk or a note in the calling thread's innermost context.

use std::thread::panicking;

use super::stack::{self, Token};
use crate::channel::BoundExceeded;
use crate::format::schema::phase::CHUNK_SKIPPED;
use crate::session::global::is_active;
use crate::span::builder::SpanBuilder;
use crate::span::chunk_builder::ChunkBuilder;
use crate::span::open_span::OpenSpan;
use crate::span::watch::{watch, watch_collective};

/// What every guard is made of. It is `Send` so that instrumented futures stay `Send`; `Task`
/// carries its entry to the next thread.
pub struct Probe {
    pub(super) token: Option<Token>,
    pub(super) failed: bool,
    was_panicking: bool,
}

impl Probe {
    /// Records nothing.
    #[inline(always)]
    pub fn inert() -> Self {
        Self { token: None, failed: false, was_panicking: false }
    }

    #[inline(always)]
    pub(super) fn holding(span: OpenSpan) -> Self {
        Self { token: stack::push(span), failed: false, was_panicking: panicking() }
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
pub fn try_open_span(
    phase: Option<&str>,
    describe: impl FnOnce(&mut SpanBuilder),
) -> Result<Probe, BoundExceeded> {
    #[inline(never)]
    fn open(phase: Option<&str>, describe: impl FnOnce(&mut SpanBuilder)) -> Result<Probe, BoundExceeded> {
        let Some(mut builder) = new_builder(phase).or_else(|| builder_for_capture(phase)) else {
            return Ok(watch_if_collective(phase));
        };
        describe(&mut builder);
        start(builder)
    }
    if is_active() { open(phase, describe) } else { Ok(Probe::inert()) }
}

// These are not generic, so each call site adds little code.
fn new_builder(phase: Option<&str>) -> Option<SpanBuilder> {
    Some(named(stack::with_innermost(SpanBuilder::unnamed)?, phase))
}

fn builder_for_capture(phase: Option<&str>) -> Option<SpanBuilder> {
    Some(named(stack::with_innermost(SpanBuilder::unnamed_for_capture)?, phase))
}

#[inline(always)]
fn named(mut builder: SpanBuilder, phase: Option<&str>) -> SpanBuilder {
    if let Some(phase) = phase {
        builder.name(phase);
    }
    builder
}

fn watch_if_collective(phase: Option<&str>) -> Probe {
    let span = phase.and_then(|phase| stack::with_innermost(|outer| watch_collective(outer, phase)));
    span.map_or(Probe::inert(), Probe::holding)
}

fn start(builder: SpanBuilder) -> Result<Probe, BoundExceeded> {
    Ok(Probe::holding(builder.start()?))
}

/// Like `try_open_span`, but a refusal panics.
#[inline(always)]
#[track_caller]
pub fn open_span(phase: Option<&str>, describe: impl FnOnce(&mut SpanBuilder)) -> Probe {
    match try_open_span(phase, describe) {
        Ok(probe) => probe,
        Err(refusal) => panic!("{refusal}"),
    }
}

/// Writes a note. `describe` runs only if it is recorded.
#[inline]
pub fn note(phase: Option<&str>, describe: impl FnOnce(&mut SpanBuilder)) {
    if is_active()
        && let Some(mut builder) = new_builder(phase)
    {
        describe(&mut builder);
        builder.note();
    }
}

/// Opens a chunk if `describe` returns true, and otherwise only watches the step. `describe` runs only
/// if there is a recorder.
#[inline]
pub fn open_chunk(describe: impl FnOnce(&mut ChunkBuilder) -> bool) -> Probe {
    if !is_active() {
        return Probe::inert();
    }
    let Some(mut builder) = stack::with_innermost(ChunkBuilder::new) else { return Probe::inert() };
    if describe(&mut builder) {
        return Probe::holding(builder.start());
    }
    stack::with_innermost(|outer| watch(outer, CHUNK_SKIPPED, false)).map_or(Probe::inert(), Probe::holding)
}

/// Runs the statements of a recipe's `[[request]]` if there is a recorder.
#[macro_export]
#[doc(hidden)]
macro_rules! __prefill_trace_if_active {
    ($($statements:tt)*) => {{
        #[allow(unused_mut, unused_parens)]
        let () = if $crate::__private::is_active() { $($statements)* };
    }};
}

/// Runs the statements of a recipe's `[[engine]]` the first time that they are reached with a recorder.
#[macro_export]
#[doc(hidden)]
macro_rules! __prefill_trace_once {
    (when $condition:expr; $($statements:tt)*) => {{
        static __PREFILL_TRACE_ONCE: $crate::__private::overlay::Once = $crate::__private::overlay::Once::new();
        if $crate::__private::is_active() && !__PREFILL_TRACE_ONCE.is_completed() && $condition {
            __PREFILL_TRACE_ONCE.call_once(|| {});
            $($statements)*
        }
    }};
}
