//! A queue of records of any length in a fixed amount of memory, from many threads to one.
//!
//! A sender claims words by moving the tail, fills them, and stores the record's length in the first
//! one last. The receiver zeroes what it has read, so a length that is not zero means a whole record.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::*;

use crossbeam_utils::CachePadded;

use crate::mapping::Words;
use crate::worker::Pause;

/// The longest record, 1 MiB.
pub(crate) const MOST_WORDS: usize = 1 << 17;
const WORDS_PER_SPAN: usize = 32;

pub(crate) struct Queue {
    /// A record that starts near the end runs on into spare words, and so is never split.
    words: Words,
    size: u64,
    tail: CachePadded<AtomicU64>,
    head: CachePadded<AtomicU64>,
}

/// How much of the queue a record may fill.
#[derive(Clone, Copy)]
pub(crate) enum Room {
    /// Seven eighths.
    Ordinary,
    /// All of it, so that a chunk that has begun can end.
    Reserved,
}

impl Queue {
    pub(crate) fn for_spans(limit: usize) -> io::Result<Self> {
        let size = (limit * WORDS_PER_SPAN).next_power_of_two().max(2 * MOST_WORDS);
        let words = Words::anonymous(size + MOST_WORDS)?;
        Ok(Self { words, size: size as u64, tail: Default::default(), head: Default::default() })
    }

    pub(crate) fn touch(&self) {
        self.words.touch(self.size as usize);
    }

    pub(crate) fn size_in_words(&self) -> usize {
        self.size as usize
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.tail.load(Relaxed).saturating_sub(self.head.load(Relaxed)) > self.size / 2
    }

    /// Sends a record. False if there is no room for it.
    #[inline(always)]
    pub(crate) fn push(&self, record: &[u64], room: Room) -> bool {
        let length = 1 + record.len();
        let most = match room {
            Room::Ordinary => self.size - self.size / 8,
            Room::Reserved => self.size,
        };
        let fits = |tail: u64| {
            let end = tail + length as u64;
            (length <= MOST_WORDS && end <= self.head.load(Acquire) + most).then_some(end)
        };
        let Ok(position) = self.tail.fetch_update(AcqRel, Relaxed, fits) else { return false };
        let place = &self.words[(position & (self.size - 1)) as usize..][..length];
        // SAFETY: these words are this thread's alone from the claim until the length is stored.
        unsafe {
            place[1..]
                .as_ptr()
                .cast::<u64>()
                .cast_mut()
                .copy_from_nonoverlapping(record.as_ptr(), record.len())
        };
        place[0].store(length as u64, Release);
        true
    }

    /// Takes the records that have been sent so far. Only one thread may receive.
    pub(crate) fn receive(&self) -> Receiver<'_> {
        Receiver { queue: self, position: self.head.load(Relaxed), end: self.tail.load(Acquire) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.head.load(Relaxed) == self.tail.load(Relaxed)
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
        let place = &self.queue.words[(self.position & (self.queue.size - 1)) as usize..];
        let mut pause = Pause::default();
        // Its sender has claimed the words, and is filling them.
        while place[0].load(Acquire) == 0 {
            pause.briefly();
        }
        let place = &place[..place[0].load(Relaxed) as usize];
        record.clear();
        record.extend(place[1..].iter().map(|word| word.load(Relaxed)));
        place.iter().for_each(|word| word.store(0, Relaxed));
        self.position += place.len() as u64;
        true
    }

    /// Gives senders the room that has been read. Each call costs them a cache miss.
    pub(crate) fn release(&self) {
        self.queue.head.store(self.position, Release);
    }
}

impl Drop for Receiver<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
