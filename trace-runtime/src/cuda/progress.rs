//! Notes in the flight ring how far the GPU has got: the oldest unfinished span of each stream.

use std::collections::{HashMap, VecDeque};

use super::timer::PendingSpan;
use crate::channel::Channel;
use crate::flight::{Entry, EntryKind, SlotIndex};
use crate::format::packing::Packed;
use crate::sys::clock::monotonic_ns;

/// Whether the GPU has reached a span costs a driver call, so it is asked only of one that lingers.
const LINGERING_NS: u64 = 20_000_000;

/// By stream id, oldest first. Events complete in order only within a stream.
pub(super) type PendingByStream = HashMap<u64, VecDeque<PendingSpan>>;

/// The oldest pending span of a stream.
struct Oldest {
    event: u64,
    since_ns: u64,
    has_started: bool,
    slot: Option<SlotIndex>,
}

pub(super) struct Progress<'a> {
    channel: &'a Channel,
    by_stream: HashMap<u64, Oldest>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(channel: &'a Channel) -> Self {
        Self { channel, by_stream: HashMap::new() }
    }

    /// Ends the records of spans that have completed, and begins one for each span that is now the oldest.
    pub(super) fn update(&mut self, pending: &PendingByStream) {
        let channel = self.channel;
        let has_completed = |stream: &u64, oldest: &mut Oldest| {
            let first = pending.get(stream).and_then(VecDeque::front);
            first.is_none_or(|span| span.record.event != oldest.event)
        };
        for (_, completed) in self.by_stream.extract_if(has_completed) {
            end_record(channel, completed.slot);
        }
        let now_ns = monotonic_ns();
        for span in pending.values().filter_map(VecDeque::front) {
            self.by_stream.entry(span.held.stream_id).or_insert_with(|| Oldest {
                event: span.record.event,
                since_ns: now_ns,
                has_started: false,
                slot: begin_record(channel, span, now_ns, false),
            });
        }
    }

    /// Notes which of the lingering spans the GPU is inside.
    pub(super) fn update_starts(
        &mut self,
        pending: &PendingByStream,
        has_started: impl Fn(&PendingSpan) -> bool,
    ) {
        let now_ns = monotonic_ns();
        for span in pending.values().filter_map(VecDeque::front) {
            if let Some(oldest) = self.by_stream.get_mut(&span.held.stream_id)
                && !oldest.has_started
                && now_ns > oldest.since_ns + LINGERING_NS
                && has_started(span)
            {
                // The new record comes first, so that a reader always finds one.
                let slot = begin_record(self.channel, span, oldest.since_ns, true);
                end_record(self.channel, oldest.slot);
                oldest.slot = slot;
                oldest.has_started = true;
            }
        }
    }
}

fn begin_record(
    channel: &Channel,
    span: &PendingSpan,
    start_ns: u64,
    has_started: bool,
) -> Option<SlotIndex> {
    let body = Packed(&span.body);
    let layer = body.layer();
    let kind = EntryKind::Gpu { layer: layer.as_ref(), has_started };
    channel.ring()?.begin(Entry { start_ns, thread: 0, step: span.record.step, parent: None, body, kind })
}

fn end_record(channel: &Channel, slot: Option<SlotIndex>) {
    if let (Some(ring), Some(slot)) = (channel.ring(), slot) {
        ring.end(slot, monotonic_ns());
    }
}
