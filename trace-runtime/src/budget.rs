//! A count of places, taken before the work starts and given back when its row is written.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam_utils::CachePadded;

pub(crate) struct Budget {
    size: u64,
    taken: CachePadded<AtomicU64>,
    returned: CachePadded<AtomicU64>,
}

pub(crate) struct Ticket {
    /// How many were taken before it.
    pub(crate) number: u64,
    /// Whether it is the one that filled half the places.
    pub(crate) is_halfway: bool,
}

impl Budget {
    pub(crate) fn new(size: usize) -> Self {
        Self { size: size as u64, taken: Default::default(), returned: Default::default() }
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Ticket> {
        let mut in_use = 0;
        let fits = |taken: u64| {
            in_use = taken.saturating_sub(self.returned());
            (in_use < self.size).then_some(taken + 1)
        };
        let number = self.taken.fetch_update(SeqCst, SeqCst, fits).ok()?;
        Some(Ticket { number, is_halfway: in_use == self.size / 2 })
    }

    /// A number that holds no place.
    pub(crate) fn take_number(&self) -> u64 {
        // In this order, no other thread finds the places fuller than they are.
        self.give_back(1);
        self.taken.fetch_add(1, SeqCst)
    }

    pub(crate) fn give_back(&self, count: u64) {
        self.returned.fetch_add(count, SeqCst);
    }

    pub(crate) fn taken(&self) -> u64 {
        self.taken.load(SeqCst)
    }

    #[inline]
    pub(crate) fn returned(&self) -> u64 {
        self.returned.load(SeqCst)
    }

    pub(crate) fn in_use(&self) -> u64 {
        self.taken().saturating_sub(self.returned())
    }

    pub(crate) fn is_nearly_full(&self) -> bool {
        self.in_use() * 4 > self.size * 3
    }
}
