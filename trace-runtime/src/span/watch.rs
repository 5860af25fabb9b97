//! Work that gets no rows, but is entered in the flight ring so that a hang in it is seen: decode
//! steps, dummy runs, and the collectives inside them. No field is evaluated and no driver is called.

use std::sync::Arc;

use super::buffer::SpanBuffer;
use super::context::{Inherited, SpanContext};
use super::open_span::OpenSpan;
use crate::channel::Channel;
use crate::flight::{Entry, EntryKind, SlotIndex};
use crate::format::packing::Packed;
use crate::format::schema::phase::{CHUNK_SKIPPED, is_collective};
use crate::session::rank_session::RankSession;
use crate::session::registry;
use crate::sys::cycle_clock;
use crate::sys::thread::thread_number;

/// Work that is being watched. Dropping it ends it.
pub(super) struct Watch {
    channel: Arc<Channel>,
    slot: Option<SlotIndex>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        // In a forked child the ring is the parent's.
        if self.channel.is_inherited() {
            return;
        }
        if let (Some(slot), Some(ring)) = (self.slot, self.channel.ring()) {
            ring.end(slot, cycle_clock::now_ns());
        }
        self.channel.leave_step();
    }
}

/// Of `outer`, it passes on only the place in the ring, and whether graphs get marks.
pub(super) fn start(session: Arc<RankSession>, phase: &str, outer: &Inherited, is_startup: bool) -> OpenSpan {
    let parent = outer.parent_slot;
    let channel = session.channel.clone();
    let mut buffer = SpanBuffer::take();
    buffer.message.push_phase(phase);
    channel.enter_step();
    let slot = channel.ring().and_then(|ring| {
        ring.begin(Entry {
            start_ns: cycle_clock::now_ns(),
            thread: thread_number(),
            step: None,
            parent,
            body: Packed(buffer.message.body()),
            kind: EntryKind::Unrecorded { is_startup },
        })
    });
    let inherited = Inherited {
        parent_slot: slot.or(parent),
        is_decode_only: outer.is_decode_only,
        ..Inherited::default()
    };
    buffer.context = SpanContext::in_watched_work(session, inherited);
    buffer.watch = Some(Watch { channel, slot });
    OpenSpan::new(buffer)
}

/// Watches work that may be outside any chunk. `None` inside a chunk, which is in the ring already.
/// Start-up work may take any time, so it is never taken for a hang.
pub fn watch(outer: Option<&SpanContext>, phase: &str, is_startup: bool) -> Option<OpenSpan> {
    if outer.is_some_and(SpanContext::is_in_chunk) {
        return None;
    }
    let session = registry::session(SpanContext::recorder_of(outer)?)?;
    if phase == CHUNK_SKIPPED {
        session.set_recorded_step(None);
        session.count_unrecorded_step();
    }
    Some(start(session, phase, outer.map_or(&Inherited::default(), |outer| &outer.inherited), is_startup))
}

/// Watches a collective inside watched work. It tells a rank that waits from the one that hangs.
#[inline]
pub fn watch_collective(outer: Option<&SpanContext>, phase: &str) -> Option<OpenSpan> {
    if !is_collective(phase) {
        return None;
    }
    let outer = outer?;
    Some(start(outer.watching_session()?.clone(), phase, &outer.inherited, false))
}
