//! Where a span stands: in which chunk, under which parent, and what it inherits. Rust keeps
//! this on a stack per thread and Python in a context variable, so it is a plain value.

use std::sync::Arc;

use crate::cuda::Stream;
use crate::flight::SlotIndex;
use crate::format::field::Layer;
use crate::session::chunk_state::ChunkState;
use crate::session::rank_session::RankSession;
use crate::session::recorder::{RecorderState, Seen};
use crate::session::{global, registry};
use crate::settings::Scope;

/// The innermost thing that a context is known to be in.
#[derive(Clone, Default)]
enum Owner {
    /// In no chunk, on the global recorder.
    #[default]
    Global,
    /// In no chunk.
    Recorder(Arc<RecorderState>),
    /// In work that gets no rows, such as a decode step.
    Watched(Arc<RankSession>),
    Chunk(Arc<ChunkState>),
}

#[derive(Clone, Default)]
pub(super) struct Inherited {
    /// The parent's event number.
    pub(super) parent: Option<u64>,
    pub(super) parent_slot: Option<SlotIndex>,
    pub(super) layer: Option<Layer>,
    pub(super) stream: Option<Stream>,
}

/// What a span or chunk passes on to the spans inside it.
#[derive(Clone, Default)]
pub struct SpanContext {
    owner: Owner,
    pub(super) inherited: Inherited,
}

impl SpanContext {
    pub(crate) fn in_recorder(recorder: Arc<RecorderState>) -> Self {
        Self { owner: Owner::Recorder(recorder), inherited: Inherited::default() }
    }

    pub(super) fn in_chunk(chunk: Arc<ChunkState>, inherited: Inherited) -> Self {
        Self { owner: Owner::Chunk(chunk), inherited }
    }

    pub(super) fn in_watched_work(session: Arc<RankSession>, parent_slot: Option<SlotIndex>) -> Self {
        Self { owner: Owner::Watched(session), inherited: Inherited { parent_slot, ..Inherited::default() } }
    }

    /// The session, if this is inside work that is only watched.
    #[inline]
    pub(super) fn watching_session(&self) -> Option<&Arc<RankSession>> {
        match &self.owner {
            Owner::Watched(session) if !session.channel.is_inherited() => Some(session),
            _ => None,
        }
    }

    /// Whether it is in a chunk or span that is recorded, or would be but for sampling or loss.
    pub fn is_in_chunk(&self) -> bool {
        matches!(&self.owner, Owner::Chunk(chunk) if chunk.is_open())
    }

    /// The same context, for a span that goes on with the layer and the stream of the one before it.
    pub fn following(&self, sibling: &Self) -> Self {
        let mut context = self.clone();
        context.inherited.layer.clone_from(&sibling.inherited.layer);
        context.inherited.stream.clone_from(&sibling.inherited.stream);
        context
    }

    /// The same context for another thread, on which the per-thread stream is another stream.
    pub fn for_other_thread(&self) -> Self {
        let mut context = self.clone();
        context.inherited.stream.take_if(|stream| stream.is_per_thread());
        context
    }

    #[inline]
    pub(super) fn chunk_and_inherited(&mut self) -> Option<(&ChunkState, &mut Inherited)> {
        match &self.owner {
            Owner::Chunk(chunk) => Some((chunk, &mut self.inherited)),
            _ => None,
        }
    }

    /// The recorder that work in this context goes to.
    #[inline]
    pub(crate) fn recorder_of(context: Option<&Self>) -> Option<&Arc<RecorderState>> {
        match context.map(|context| &context.owner) {
            Some(Owner::Recorder(recorder)) => Some(recorder),
            Some(Owner::Watched(session)) => Some(&session.recorder),
            Some(Owner::Chunk(chunk)) => Some(&chunk.session.recorder),
            Some(Owner::Global) | None => global::recorder(),
        }
    }

    /// Makes this the context of a span inside `outer`. False if such a span is not to be recorded.
    #[inline]
    pub(super) fn inherit_from(&mut self, outer: Option<&Self>) -> bool {
        match outer {
            Some(Self { owner: Owner::Chunk(chunk), inherited }) if chunk.is_open() => {
                // A reused buffer mostly holds this chunk already, which spares the reference count.
                if !matches!(&self.owner, Owner::Chunk(held) if Arc::ptr_eq(held, chunk)) {
                    self.owner = Owner::Chunk(chunk.clone());
                }
                self.inherited.parent = inherited.parent;
                self.inherited.parent_slot = inherited.parent_slot;
                self.inherited.layer.clone_from(&inherited.layer);
                // A reused buffer has no stream, so there is none to clear.
                if inherited.stream.is_some() {
                    self.inherited.stream.clone_from(&inherited.stream);
                }
                !chunk.channel.is_stopped()
            }
            _ => {
                let Some(outside) = Self::outside_chunks(outer) else { return false };
                *self = Self::in_chunk(outside, Inherited::default());
                true
            }
        }
    }

    /// `None` if spans outside any chunk are not recorded now.
    #[inline(never)]
    fn outside_chunks(outer: Option<&Self>) -> Option<Arc<ChunkState>> {
        let recorder = Self::recorder_of(outer)?;
        if recorder.settings.scope == Scope::Prefill {
            recorder.saw(Seen::SpanOutsideScope);
            return None;
        }
        registry::outside_chunks(recorder).filter(|outside| !outside.channel.controls().is_paused)
    }
}
