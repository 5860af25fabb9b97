//! Notes in the flight ring how far the GPU has got: the oldest unfinished span of each stream.

use std::collections::HashMap;

use super::poller::Lines;
use super::timers::Submitted;
use crate::flight::{Entry, SlotIndex, What};
use crate::lane::Lane;
use crate::nesting::Layer;
use crate::os::monotonic_ns;
use crate::packing::Packed;

/// Whether the GPU has reached a span costs a driver call, so it is asked only of one that lingers.
const LINGERING_NS: u64 = 20_000_000;

struct Noted {
    event: u64,
    since_ns: u64,
    has_started: bool,
    slot: Option<SlotIndex>,
}

pub(super) struct Progress<'a> {
    lane: &'a Lane,
    by_stream: HashMap<u64, Noted>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(lane: &'a Lane) -> Self {
        Self { lane, by_stream: HashMap::new() }
    }

    pub(super) fn note(&mut self, lines: &Lines) {
        let (lane, now) = (self.lane, monotonic_ns());
        self.by_stream.retain(|stream, noted| {
            let holds = lines
                .get(stream)
                .and_then(|line| line.front())
                .is_some_and(|span| span.record.event == noted.event);
            if !holds {
                end(lane, noted.slot);
            }
            holds
        });
        for span in lines.values().filter_map(|line| line.front()) {
            self.by_stream.entry(span.stream_id).or_insert_with(|| Noted {
                event: span.record.event,
                since_ns: now,
                has_started: false,
                slot: begin(lane, span, now, false),
            });
        }
    }

    pub(super) fn note_starts(&mut self, lines: &Lines, has_started: impl Fn(&Submitted) -> bool) {
        let now = monotonic_ns();
        for span in lines.values().filter_map(|line| line.front()) {
            if let Some(noted) = self.by_stream.get_mut(&span.stream_id)
                && !noted.has_started
                && now > noted.since_ns + LINGERING_NS
                && has_started(span)
            {
                noted.has_started = true;
                end(
                    self.lane,
                    std::mem::replace(&mut noted.slot, begin(self.lane, span, noted.since_ns, true)),
                );
            }
        }
    }
}

fn begin(lane: &Lane, span: &Submitted, start_ns: u64, has_started: bool) -> Option<SlotIndex> {
    let (packed, mut layer) = (Packed(&span.body), None);
    let mut fields = packed;
    fields.text();
    fields.for_each_field(|name, value| {
        if name == "layer" {
            layer = Layer::from_value(value);
        }
    });
    let what = What::Gpu { layer: layer.as_ref(), has_started };
    lane.flight.get()?.begin(Entry {
        start_ns,
        thread: 0,
        step: span.record.step,
        parent: None,
        packed,
        what,
    })
}

fn end(lane: &Lane, slot: Option<SlotIndex>) {
    if let (Some(flight), Some(slot)) = (lane.flight.get(), slot) {
        flight.end(slot, monotonic_ns());
    }
}
