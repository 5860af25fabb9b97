//! One record of the ring, and the rules that let it be read while it is being written.
//!
//! The first word is a version, odd while the record is being rewritten. A reader that finds the
//! same even version before and after copying has one whole record. The second word is the span's
//! end, and 0 until then. Whichever thread ends the span stores it, and until that happens the
//! ring's owner passes over the record, so a span that never ends is never overwritten.
//!
//! The tests compile this file a second time, with a model checker's atomics.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{AtomicU64, fence};

const VERSION: usize = 0;
const END: usize = 1;
const PAYLOAD: usize = 2;

pub(super) struct Slot<'a>(pub(super) &'a [AtomicU64]);

#[derive(Debug, PartialEq)]
pub(super) enum Reading<const N: usize> {
    Unused,
    /// It was being written, or its writer died in the middle.
    Torn,
    /// It was given to another span while it was being copied.
    Overwritten,
    Whole {
        end: u64,
        payload: [u64; N],
    },
}

impl Slot<'_> {
    /// Only the owner may ask.
    #[inline]
    pub(super) fn is_free(&self) -> bool {
        self.0[END].load(Acquire) != 0 || self.0[VERSION].load(Relaxed) == 0
    }

    /// Only the owner may call this, and only on a free slot. The payload is `head` and then `tail`.
    #[inline(always)]
    pub(super) fn begin<const N: usize>(&self, head: [u64; N], tail: &[u64]) {
        let version = self.0[VERSION].load(Relaxed);
        self.0[VERSION].store(version.wrapping_add(1), Relaxed);
        fence(Release);
        self.0[END].store(0, Relaxed);
        for (word, value) in self.0[PAYLOAD..].iter().zip(&head) {
            word.store(*value, Relaxed);
        }
        for (index, word) in self.0[PAYLOAD + N..].iter().enumerate() {
            let Some(value) = tail.get(index) else { break };
            word.store(*value, Relaxed);
        }
        self.0[VERSION].store(version.wrapping_add(2), Release);
    }

    #[inline]
    pub(super) fn end(&self, end: u64) {
        self.0[END].store(end.max(1), Release);
    }
}

impl<const N: usize> Reading<N> {
    /// Judges three copies of a slot's words, made one after another. The words of one copy may have
    /// been read in any order, so the record is taken from the second, and its version from the others.
    pub(super) fn of(before: &[u64], copy: &[u64], after: &[u64]) -> Self {
        match before[VERSION] {
            version if after[VERSION] != version => Self::Overwritten,
            0 => Self::Unused,
            version if version % 2 == 1 => Self::Torn,
            _ => Self::Whole { end: copy[END], payload: std::array::from_fn(|at| copy[PAYLOAD + at]) },
        }
    }
}
