//! The two launches around a replay, which say which marks are its own.
//!
//! They write to fixed slots, which stay theirs until they have been read. So the number of a replay's marks is
//! known even when the marks themselves have been overwritten.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crossbeam_queue::ArrayQueue;

use super::ring::{FIXED_SLOTS, ID_BITS, Ring, Stamp};
use crate::cuda::driver::Code;

/// The last pair of fixed slots is for the trial launch.
const MAX_REPLAYS: usize = FIXED_SLOTS as usize / 2 - 1;
pub(super) const TRIAL_SLOT: u64 = FIXED_SLOTS - 1;

/// The right to one pair of fixed slots.
#[derive(Clone, Copy)]
pub(in crate::cuda) struct Ticket {
    index: u32,
    /// It tells this replay's stamps from those of the slots' earlier users.
    id: u32,
}

impl Ticket {
    pub(in crate::cuda) fn pack(ticket: Option<Self>) -> u64 {
        ticket.map_or(0, |ticket| u64::from(ticket.index) << 32 | u64::from(ticket.id))
    }

    pub(in crate::cuda) fn unpack(word: u64) -> Option<Self> {
        (word != 0).then_some(Self { index: (word >> 32) as u32, id: word as u32 })
    }

    fn slot(self, is_end: bool) -> u64 {
        u64::from(self.index) * 2 + u64::from(is_end)
    }

    pub(super) fn launch(self, ring: &Ring, stream: usize, is_end: bool) -> Result<(), Code> {
        ring.launch_fixed(stream, self.slot(is_end), self.id)
    }

    /// `None` until the GPU has got there.
    pub(super) fn stamp(self, ring: &Ring, is_end: bool) -> Option<Stamp> {
        ring.fixed(self.slot(is_end), self.id)
    }
}

#[derive(Default)]
struct Holder {
    /// Its ticket's id, or 0 while it has none.
    id: AtomicU32,
    stream_id: AtomicU64,
}

pub(super) struct Tickets {
    free: ArrayQueue<Ticket>,
    holders: Box<[Holder]>,
    latest_stream_id: AtomicU64,
    has_several_streams: AtomicBool,
}

const NO_STREAM: u64 = u64::MAX;

impl Tickets {
    pub(super) fn new() -> Self {
        let free = ArrayQueue::new(MAX_REPLAYS);
        for index in 0..MAX_REPLAYS as u32 {
            let _ = free.push(Ticket { index, id: 1 });
        }
        Self {
            free,
            holders: (0..MAX_REPLAYS).map(|_| Holder::default()).collect(),
            latest_stream_id: AtomicU64::new(NO_STREAM),
            has_several_streams: AtomicBool::new(false),
        }
    }

    /// `None` if too many replays are waiting for the GPU.
    pub(super) fn take(&self, stream_id: u64) -> Option<Ticket> {
        if ![NO_STREAM, stream_id].contains(&self.latest_stream_id.swap(stream_id, SeqCst)) {
            self.has_several_streams.store(true, SeqCst);
        }
        let ticket = self.free.pop()?;
        let holder = &self.holders[ticket.index as usize];
        holder.stream_id.store(stream_id, SeqCst);
        holder.id.store(ticket.id, SeqCst);
        Some(ticket)
    }

    pub(super) fn release(&self, ticket: Ticket) {
        self.holders[ticket.index as usize].id.store(0, SeqCst);
        let next_id = ticket.id % ((1 << ID_BITS) - 1) + 1;
        // There is room for every ticket.
        let _ = self.free.push(Ticket { id: next_id, ..ticket });
    }

    /// The marks of the replays on other streams that have begun, and have not been read.
    pub(super) fn unread_elsewhere(&self, ring: &Ring, stream_id: u64) -> impl Iterator<Item = Range<u64>> {
        let holders = if self.has_several_streams.load(SeqCst) { &self.holders[..] } else { &[] };
        holders.iter().zip(0..).filter_map(move |(holder, index)| {
            let ticket = Ticket { index, id: holder.id.load(SeqCst) };
            if ticket.id == 0 || holder.stream_id.load(SeqCst) == stream_id {
                return None;
            }
            let end = ticket.stamp(ring, true).map_or(u64::MAX, |end| end.number);
            Some(ticket.stamp(ring, false)?.number..end)
        })
    }
}
