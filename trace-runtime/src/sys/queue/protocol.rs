//! How senders and the receiver share the queue's words without a lock.
//!
//! A sender claims words by moving the tail, fills them, and stores the record's length in the first
//! one last. The receiver zeroes what it has read, so a length that is not zero means a whole record.
//!
//! The tests compile this file a second time, with a model checker's atomics.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{AtomicU64, Backoff, CachePadded, MAX_RECORD_WORDS, Words, copy_words};

pub(crate) struct Queue {
    /// A record that starts near the end runs on into spare words, and so is never split.
    pub(super) words: Words,
    /// In words, without the spare ones.
    capacity: u64,
    /// How many words have ever been claimed.
    tail: CachePadded<AtomicU64>,
    /// How many words have ever been given back.
    head: CachePadded<AtomicU64>,
}

/// How much of the queue a record may fill.
#[derive(Clone, Copy)]
pub(crate) enum Priority {
    /// Seven eighths.
    Normal,
    /// All of it, so that a chunk that has begun can end.
    High,
}

impl Queue {
    /// `words` are zeros: a power of two of them, and `MAX_RECORD_WORDS` spare ones.
    pub(super) fn new(words: Words) -> Self {
        let capacity = (words.len() - MAX_RECORD_WORDS) as u64;
        assert!(capacity.is_power_of_two());
        Self { words, capacity, tail: Default::default(), head: Default::default() }
    }

    pub(crate) fn capacity_in_words(&self) -> usize {
        self.capacity as usize
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.head.load(Relaxed) == self.tail.load(Relaxed)
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.tail.load(Relaxed).saturating_sub(self.head.load(Relaxed)) > self.capacity / 2
    }

    /// Sends a record. False if there is no room for it.
    #[inline(always)]
    pub(crate) fn push(&self, record: &[u64], priority: Priority) -> bool {
        let length = 1 + record.len();
        let usable = match priority {
            Priority::Normal => self.capacity - self.capacity / 8,
            Priority::High => self.capacity,
        };
        let moved_tail = |tail: u64| {
            let end = tail + length as u64;
            let fits = length <= MAX_RECORD_WORDS && end <= self.head.load(Acquire) + usable;
            fits.then_some(end)
        };
        let Ok(position) = self.tail.fetch_update(AcqRel, Relaxed, moved_tail) else { return false };
        let claimed = &self.words_from(position)[..length];
        // SAFETY: these words are this thread's alone from the claim until the length is stored.
        unsafe { copy_words(record, &claimed[1..]) };
        claimed[0].store(length as u64, Release);
        true
    }

    /// Takes the records that have been sent so far. Only one thread may receive.
    pub(crate) fn receive(&self) -> Receiver<'_> {
        Receiver { queue: self, position: self.head.load(Relaxed), end: self.tail.load(Acquire) }
    }

    #[inline(always)]
    fn words_from(&self, position: u64) -> &[AtomicU64] {
        &self.words[(position & (self.capacity - 1)) as usize..]
    }
}

pub(crate) struct Receiver<'a> {
    queue: &'a Queue,
    position: u64,
    end: u64,
}

impl Receiver<'_> {
    /// Replaces `record` with the next one. False if there is none.
    #[inline]
    pub(crate) fn next_into(&mut self, record: &mut Vec<u64>) -> bool {
        if self.position == self.end {
            return false;
        }
        let words = self.queue.words_from(self.position);
        let mut backoff = Backoff::default();
        // Its sender has claimed the words, and is filling them.
        while words[0].load(Acquire) == 0 {
            backoff.snooze();
        }
        let words = &words[..words[0].load(Relaxed) as usize];
        record.clear();
        record.extend(words[1..].iter().map(|word| word.load(Relaxed)));
        for word in words {
            word.store(0, Relaxed);
        }
        self.position += words.len() as u64;
        true
    }

    /// Gives senders the words that have been read. Each call costs them a cache miss.
    pub(crate) fn release(&self) {
        self.queue.head.store(self.position, Release);
    }
}

impl Drop for Receiver<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
