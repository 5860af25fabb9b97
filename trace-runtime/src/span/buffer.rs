//! The memory of one span, from its builder to its end. Each thread reuses its buffers, so a span
//! allocates nothing, and a guard moves only a pointer.

use std::cell::RefCell;

use super::context::SpanContext;
use super::watch::Watch;
use crate::cuda;
use crate::flight::SlotIndex;
use crate::format::message::MessageBuffer;

const INITIAL_SPARES: usize = 16;
const MAX_SPARES: usize = 64;
/// Holds a full `indexer.plan` note.
const USUAL_WORDS: usize = 64;
const MAX_SPARE_WORDS: usize = 1024;

pub(super) struct SpanBuffer {
    pub(super) context: SpanContext,
    pub(super) message: MessageBuffer,
    pub(super) has_own_layer: bool,
    /// Whether it has started as a span, and not yet ended.
    pub(super) is_running: bool,
    /// Whether it has a permit, and so a row to come.
    pub(super) is_admitted: bool,
    /// Whether it is a chunk, or a span with no parent.
    pub(super) is_root: bool,
    pub(super) ring_slot: Option<SlotIndex>,
    /// `None` for a span on the host clock.
    pub(super) cuda: Option<cuda::Started>,
    /// For work that is only watched.
    pub(super) watch: Option<Watch>,
    /// For a span that is being captured into a graph.
    pub(super) open_mark: Option<cuda::OpenMark>,
}

/// Boxed, since a buffer changes hands as a pointer.
#[allow(clippy::vec_box)]
type Spares = Vec<Box<SpanBuffer>>;

thread_local! {
    static SPARES: RefCell<Spares> = RefCell::new((0..INITIAL_SPARES).map(|_| SpanBuffer::allocate()).collect());
}

/// `None` while the thread is shutting down, or if a signal handler interrupted the recorder.
#[inline(always)]
fn with_spares<T>(work: impl FnOnce(&mut Spares) -> T) -> Option<T> {
    SPARES.try_with(|spares| Some(work(&mut *spares.try_borrow_mut().ok()?))).ok()?
}

impl SpanBuffer {
    #[cold]
    fn allocate() -> Box<Self> {
        Box::new(Self {
            context: SpanContext::default(),
            message: MessageBuffer::with_capacity(USUAL_WORDS),
            has_own_layer: false,
            is_running: false,
            is_admitted: false,
            is_root: false,
            ring_slot: None,
            cuda: None,
            watch: None,
            open_mark: None,
        })
    }

    #[inline(always)]
    pub(super) fn take() -> Box<Self> {
        with_spares(Vec::pop).flatten().unwrap_or_else(Self::allocate)
    }

    /// It keeps its chunk, which the next span is likely to share.
    #[inline(always)]
    pub(super) fn recycle(mut self: Box<Self>) {
        // The engine's stream must not be kept alive.
        self.context.inherited.stream = None;
        self.has_own_layer = false;
        self.message.clear();
        with_spares(|spares| {
            if spares.len() < MAX_SPARES {
                spares.push(self);
            }
        });
    }

    /// Lets go of the chunks that this thread's spare buffers hold, and of any outsize memory.
    pub(super) fn trim_spares() {
        with_spares(|spares| {
            for buffer in spares {
                buffer.context = SpanContext::default();
                buffer.message.shrink_to(MAX_SPARE_WORDS);
            }
        });
    }
}
