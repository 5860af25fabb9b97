//! Room in a queue, reserved before the work starts so that handing it over can never fail.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub(crate) struct Budget {
    size: u64,
    taken: AtomicU64,
    returned: AtomicU64,
}

impl Budget {
    pub(crate) fn new(size: usize) -> Self {
        Self { size: size as u64, taken: AtomicU64::new(0), returned: AtomicU64::new(0) }
    }

    /// Takes `count` places, and says how many are now in use.
    #[inline]
    pub(crate) fn take(&self, count: u64) -> Option<u64> {
        let mut in_use = 0;
        let fits = |taken: u64| {
            in_use = (taken + count).saturating_sub(self.returned());
            (in_use <= self.size).then_some(taken + count)
        };
        self.taken.fetch_update(SeqCst, SeqCst, fits).ok().map(|_| in_use)
    }

    pub(crate) fn give_back(&self, count: u64) {
        self.returned.fetch_add(count, SeqCst);
    }

    /// How many places have ever been given back.
    #[inline]
    pub(crate) fn returned(&self) -> u64 {
        self.returned.load(SeqCst)
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn is_nearly_full(&self) -> bool {
        self.taken.load(SeqCst).saturating_sub(self.returned()) * 4 > self.size * 3
    }
}
