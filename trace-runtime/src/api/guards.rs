//! The guards that Rust code holds while a span or chunk is open.

use std::marker::PhantomData;

use super::probe::{Probe, open_chunk};
use super::stack;
use crate::format::member::Member;
use crate::session::global::is_active;
use crate::span::chunk_builder::ChunkBuilder;
use crate::span::context::SpanContext;
use crate::span::open_span::OpenSpan;

impl Probe {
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
        ChunkHandle(self.0.token.and_then(stack::context_of).map(|context| context.for_other_thread()))
    }
}

/// Opens a chunk: one step of the engine, over these requests in batch order.
///
/// By default it is timed only if one of them is prefilling. [`chunk!`](crate::chunk!) also takes
/// a stream and fields.
pub fn chunk(members: impl IntoIterator<Item = Member>) -> Chunk {
    let describe = |builder: &mut ChunkBuilder| {
        builder.members(members);
        true
    };
    open_chunk(describe).into_chunk()
}

/// A handle to the calling thread's chunk. Spans that join it are children of the span open now.
pub fn current_chunk() -> ChunkHandle {
    if !is_active() {
        return ChunkHandle(None);
    }
    ChunkHandle(stack::with_innermost(|context| Some(context?.for_other_thread())))
}

/// Lets another thread record into a chunk for as long as that chunk is open.
#[derive(Clone)]
pub struct ChunkHandle(Option<SpanContext>);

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
    pub(super) fn new(context: Option<SpanContext>) -> Self {
        let probe = context.map_or(Probe::inert(), |context| Probe::holding(OpenSpan::entering(context)));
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
