//! A counting semaphore that never blocks, and that numbers the permits which it gives out.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam_utils::CachePadded;

/// The two counts only go up, so acquiring and releasing write to different cache lines.
pub(crate) struct Permits {
    limit: u64,
    acquired: CachePadded<AtomicU64>,
    released: CachePadded<AtomicU64>,
}

pub(crate) struct Permit {
    /// How many were acquired before it.
    pub(crate) number: u64,
    /// Whether half the limit was in use when it was acquired.
    pub(crate) is_halfway: bool,
}

impl Permits {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit: limit as u64, acquired: Default::default(), released: Default::default() }
    }

    #[inline]
    pub(crate) fn try_acquire(&self) -> Option<Permit> {
        let mut in_use = 0;
        let one_more = |acquired: u64| {
            in_use = acquired.saturating_sub(self.released());
            (in_use < self.limit).then_some(acquired + 1)
        };
        let number = self.acquired.fetch_update(SeqCst, SeqCst, one_more).ok()?;
        Some(Permit { number, is_halfway: in_use == self.limit / 2 })
    }

    /// Uses up the numbers of the next permits, without counting against the limit. Returns the first.
    pub(crate) fn take_numbers(&self, count: u64) -> u64 {
        // In this order, no other thread finds more permits in use than there are.
        self.release(count);
        self.acquired.fetch_add(count, SeqCst)
    }

    pub(crate) fn release(&self, count: u64) {
        self.released.fetch_add(count, SeqCst);
    }

    pub(crate) fn acquired(&self) -> u64 {
        self.acquired.load(SeqCst)
    }

    #[inline]
    pub(crate) fn released(&self) -> u64 {
        self.released.load(SeqCst)
    }

    pub(crate) fn in_use(&self) -> u64 {
        self.acquired().saturating_sub(self.released())
    }

    /// Whether more than three quarters are in use.
    pub(crate) fn is_nearly_exhausted(&self) -> bool {
        self.in_use() * 4 > self.limit * 3
    }
}

#[cfg(test)]
mod tests {
    use super::Permits;

    #[test]
    fn it_refuses_at_the_limit_and_never_repeats_a_number() {
        let permits = Permits::new(4);
        let first: Vec<_> = std::iter::from_fn(|| permits.try_acquire()).collect();
        assert_eq!(Vec::from_iter(first.iter().map(|permit| permit.number)), [0, 1, 2, 3]);
        assert_eq!(Vec::from_iter(first.iter().map(|permit| permit.is_halfway)), [false, false, true, false]);
        assert!(permits.is_nearly_exhausted());

        assert_eq!(permits.take_numbers(1), 4);
        assert!(permits.try_acquire().is_none());
        permits.release(1);
        assert!(!permits.is_nearly_exhausted());
        assert_eq!(permits.try_acquire().map(|permit| permit.number), Some(5));
    }
}
