//! Where a span stands: in which chunk, under which parent, and what it inherits. Rust keeps
//! this on a stack per thread and Python in a context variable, so it is a plain value.

use std::sync::Arc;

use crate::cuda::{SiteId, Stream};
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
    /// The innermost span that has left a mark in a graph.
    pub(super) site: Option<SiteId>,
    /// Whether `layer` was given inside that graph. One from outside is each replay's to give.
    pub(super) is_layer_in_graph: bool,
    /// Whether graphs that are captured here only ever decode, and so get no marks.
    pub(super) is_decode_only: bool,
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

    pub(super) fn in_watched_work(session: Arc<RankSession>, inherited: Inherited) -> Self {
        Self { owner: Owner::Watched(session), inherited }
    }

    /// The context of a span that gets no row, if it would leave marks in a capture.
    #[inline]
    pub(super) fn for_capture(outer: Option<&Self>) -> Option<Self> {
        if outer.is_some_and(|outer| outer.inherited.is_decode_only) {
            return None;
        }
        let recorder = Self::recorder_of(outer)?;
        if !recorder.settings.marks_graphs() {
            return None;
        }
        Some(match outer {
            Some(Self { owner: Owner::Chunk(_), .. }) | None => Self::in_recorder(recorder.clone()),
            Some(outer) => outer.clone(),
        })
    }

    /// The context for work that captures graphs, which may be of use only to decode steps. `None` if that makes no
    /// difference with these settings.
    pub fn capturing(outer: Option<&Self>, is_decode_only: bool) -> Option<Self> {
        let settings = &Self::recorder_of(outer)?.settings;
        if !settings.marks_graphs() || (is_decode_only && settings.scope == Scope::All) {
            return None;
        }
        let mut context = outer.cloned().unwrap_or_default();
        context.inherited.is_decode_only = is_decode_only;
        Some(context)
    }

    /// Whether a span here is sure to get no row and to leave no mark, as in a decode step or a pause.
    #[inline]
    pub fn is_idle(&self) -> bool {
        let Some(session) = self.watching_session() else { return false };
        let settings = &session.recorder.settings;
        if settings.marks_graphs() && !self.inherited.is_decode_only {
            return false;
        }
        if settings.scope == Scope::All {
            return session.channel.controls().is_paused;
        }
        session.recorder.saw(Seen::SpanOutsideScope);
        true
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
        context.inherited.is_layer_in_graph = sibling.inherited.is_layer_in_graph;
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
                self.inherited.site = inherited.site;
                self.inherited.is_layer_in_graph = inherited.is_layer_in_graph;
                self.inherited.is_decode_only = inherited.is_decode_only;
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
