//! The memory of one span, from its draft to its end. Each thread reuses its frames, so a span
//! allocates nothing, and a guard moves only a pointer.

use std::cell::RefCell;

use crate::cuda;
use crate::flight::SlotIndex;
use crate::message::Outgoing;
use crate::nesting::Nesting;
use crate::watching::Mark;

const SPARE_FRAMES: usize = 16;
/// Holds a full `indexer.plan` note.
const USUAL_WORDS: usize = 64;

pub(crate) struct Frame {
    pub(crate) nesting: Nesting,
    pub(crate) message: Outgoing,
    pub(crate) has_own_layer: bool,
    /// Whether it has started as a span, and not yet ended.
    pub(crate) is_running: bool,
    /// Whether it has a place in the queue, and so a row to come.
    pub(crate) is_admitted: bool,
    /// Whether it is a chunk, or a span with no parent.
    pub(crate) is_root: bool,
    pub(crate) slot: Option<SlotIndex>,
    /// `None` for a span on the host clock.
    pub(crate) cuda: Option<cuda::Started>,
    /// For work that is only watched.
    pub(crate) mark: Option<Mark>,
}

thread_local! {
    #[allow(clippy::vec_box)]
    static SPARE: RefCell<Vec<Box<Frame>>> = RefCell::new((0..SPARE_FRAMES).map(|_| Frame::allocate()).collect());
}

#[inline(always)]
#[allow(clippy::vec_box)]
fn with_spare<T>(work: impl FnOnce(&mut Vec<Box<Frame>>) -> Option<T>) -> Option<T> {
    SPARE.try_with(|spare| work(&mut *spare.try_borrow_mut().ok()?)).ok()?
}

impl Frame {
    #[cold]
    fn allocate() -> Box<Self> {
        Box::new(Self {
            nesting: Nesting::default(),
            message: Outgoing::with_capacity(USUAL_WORDS),
            has_own_layer: false,
            is_running: false,
            is_admitted: false,
            is_root: false,
            slot: None,
            cuda: None,
            mark: None,
        })
    }

    #[inline(always)]
    pub(crate) fn take() -> Box<Self> {
        with_spare(Vec::pop).unwrap_or_else(Self::allocate)
    }

    #[inline(always)]
    pub(crate) fn recycle(mut self: Box<Self>) {
        // The engine's stream must not be kept alive.
        self.nesting.inherited.stream = None;
        self.has_own_layer = false;
        self.message.clear();
        with_spare(|spare| (spare.len() < 4 * SPARE_FRAMES).then(|| spare.push(self)));
    }

    /// Lets go of the steps that this thread's spare frames hold, and of any outsize buffers.
    pub(crate) fn tidy_spares() {
        with_spare(|spare| {
            for frame in spare {
                frame.nesting = Nesting::default();
                frame.message.0.shrink_to(16 * USUAL_WORDS);
            }
            Some(())
        });
    }
}
