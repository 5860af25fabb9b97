//! Work that gets no rows, but is marked in the flight ring so that a hang in it is seen: decode
//! steps, dummy runs, and the collectives inside them. No field is evaluated and no driver is called.

use std::sync::Arc;

use crate::flight::{Entry, SlotIndex, What};
use crate::frame::Frame;
use crate::lane::Lane;
use crate::nesting::Nesting;
use crate::os::thread_number;
use crate::packing::{Packed, pack_text};
use crate::recording::Work;
use crate::{registry, ticker};

/// A step that only decodes.
pub(crate) const DECODE_STEP: &str = "chunk.decode";
/// A step that began while recording was paused.
pub(crate) const PAUSED_STEP: &str = "chunk.paused";
/// A step that a chunk's `when` left out, such as a dummy run.
pub const SKIPPED_STEP: &str = "chunk.skipped";

/// An open mark. Dropping it ends it.
pub(crate) struct Mark {
    lane: Arc<Lane>,
    slot: Option<SlotIndex>,
}

impl Drop for Mark {
    fn drop(&mut self) {
        // In a forked child the ring is the parent's.
        if self.lane.is_inherited() {
            return;
        }
        if let (Some(slot), Some(flight)) = (self.slot, self.lane.flight.get()) {
            flight.end(slot, ticker::now_ns());
        }
        self.lane.activity.leave();
    }
}

pub(crate) fn mark(lane: Arc<Lane>, phase: &str, parent: Option<SlotIndex>, is_startup: bool) -> Work {
    let mut frame = Frame::take();
    pack_text(&mut frame.message.0, phase);
    lane.activity.enter(&lane.writer);
    let slot = lane.flight.get().and_then(|flight| {
        flight.begin(Entry {
            start_ns: ticker::now_ns(),
            thread: thread_number(),
            step: None,
            parent,
            packed: Packed(frame.message.body()),
            what: What::Unrecorded { is_startup },
        })
    });
    frame.nesting = Nesting::watched(lane.clone(), slot.or(parent));
    frame.mark = Some(Mark { lane, slot });
    Work::holding(frame)
}

/// Marks work that may be outside any chunk. `None` inside a chunk, which is in the ring already.
/// Start-up work may take any time, so it is never taken for a hang.
pub fn watch(outer: Option<&Nesting>, phase: &str, is_startup: bool) -> Option<Work> {
    if outer.is_some_and(Nesting::is_in_chunk) {
        return None;
    }
    let lane = registry::live_lane_of(Nesting::core(outer)?)?;
    Some(mark(lane, phase, outer.and_then(|outer| outer.inherited.parent_slot), is_startup))
}

/// Marks a collective inside watched work. It tells a rank that waits from the one that hangs.
#[inline]
pub fn watch_collective(outer: Option<&Nesting>, phase: &str) -> Option<Work> {
    let outer = outer.filter(|_| phase.starts_with("collective."))?;
    Some(mark(outer.watched_lane()?.clone(), phase, outer.inherited.parent_slot, false))
}
