//! One context's CUDA events. Spans whose ends meet may hold the same one, so each counts its holders.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_queue::ArrayQueue;

use super::driver::{Code, Event};

/// A slot's state has its holders below this bit, and the number of times that it has been taken above.
const USE_SHIFT: u32 = 32;

/// One use of one event, from when it is taken until its last holder lets go.
#[derive(Clone, Copy)]
pub(super) struct PooledEvent {
    index: u32,
    use_number: u32,
}

impl PooledEvent {
    pub(super) fn pack(self) -> u64 {
        u64::from(self.use_number) << USE_SHIFT | u64::from(self.index)
    }

    pub(super) fn unpack(word: u64) -> Self {
        Self { index: word as u32, use_number: (word >> USE_SHIFT) as u32 }
    }
}

#[derive(Default)]
struct Slot {
    handle: AtomicUsize,
    state: AtomicU64,
    recorded_ns: AtomicU64,
}

pub(super) struct EventPool {
    slots: Box<[Slot]>,
    created: AtomicUsize,
    free: ArrayQueue<u32>,
}

impl EventPool {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            slots: (0..capacity).map(|_| Slot::default()).collect(),
            created: AtomicUsize::new(0),
            free: ArrayQueue::new(capacity),
        }
    }

    /// An event with one holder, who is about to record it. `create` is called if none is free.
    #[inline]
    pub(super) fn take(
        &self,
        now_ns: u64,
        create: impl FnOnce() -> Result<Event, Code>,
    ) -> Result<PooledEvent, Code> {
        let index = self.free.pop().map_or_else(|| self.add(create()?), Ok)?;
        let slot = &self.slots[index as usize];
        let use_number = ((slot.state.load(Relaxed) >> USE_SHIFT) as u32).wrapping_add(1);
        slot.recorded_ns.store(now_ns, Relaxed);
        slot.state.store(u64::from(use_number) << USE_SHIFT | 1, Release);
        Ok(PooledEvent { index, use_number })
    }

    #[cold]
    fn add(&self, event: Event) -> Result<u32, Code> {
        let index = self.created.fetch_add(1, Relaxed);
        // No more spans hold events than there are permits, and the pool has two slots for each.
        self.slots.get(index).ok_or(Code::OUT_OF_MEMORY)?.handle.store(event.0, Relaxed);
        Ok(index as u32)
    }

    /// Adds a holder. False if that use of the event is over.
    #[inline]
    pub(super) fn share(&self, event: PooledEvent) -> bool {
        let one_more = |state: u64| {
            let is_same_use = (state >> USE_SHIFT) as u32 == event.use_number && state as u32 > 0;
            is_same_use.then_some(state + 1)
        };
        let slot = self.slots.get(event.index as usize);
        slot.is_some_and(|slot| slot.state.fetch_update(AcqRel, Acquire, one_more).is_ok())
    }

    pub(super) fn release(&self, event: PooledEvent) {
        if self.slot(event).state.fetch_sub(1, AcqRel) as u32 == 1 {
            // There is room for every event.
            let _ = self.free.push(event.index);
        }
    }

    #[inline]
    pub(super) fn handle(&self, event: PooledEvent) -> Event {
        Event(self.slot(event).handle.load(Relaxed))
    }

    /// A time on the host's clock before which it cannot have fired.
    pub(super) fn recorded_ns(&self, event: PooledEvent) -> u64 {
        self.slot(event).recorded_ns.load(Relaxed)
    }

    /// Takes a free event out of the pool for good.
    pub(super) fn remove_free(&self) -> Option<Event> {
        Some(Event(self.slots[self.free.pop()? as usize].handle.load(Relaxed)))
    }

    #[inline]
    fn slot(&self, event: PooledEvent) -> &Slot {
        &self.slots[event.index as usize]
    }
}
