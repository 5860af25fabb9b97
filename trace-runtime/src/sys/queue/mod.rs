//! A queue of records of any length in a fixed amount of memory, from many threads to one.
//!
//! `protocol` has the algorithm. This file gives it memory and atomics, which the model check replaces.

mod protocol;

use std::io;
use std::sync::atomic::AtomicU64;

use crossbeam_utils::CachePadded;

use super::mapping::Words;
use super::wait::Backoff;
pub(crate) use protocol::{Priority, Queue, Receiver};

/// 1 MiB, with the word that holds the length.
pub(crate) const MAX_RECORD_WORDS: usize = 1 << 17;
const USUAL_RECORD_WORDS: usize = 32;
const PREFETCH_DISTANCE_WORDS: usize = 4 * USUAL_RECORD_WORDS;

impl Queue {
    /// A queue with room for this many records of the usual size, and for two of the largest.
    pub(crate) fn for_records(count: usize) -> io::Result<Self> {
        let capacity = (count * USUAL_RECORD_WORDS).next_power_of_two().max(2 * MAX_RECORD_WORDS);
        Ok(Self::new(Words::anonymous(capacity + MAX_RECORD_WORDS)?))
    }

    /// Takes the page faults now, so that no sender does.
    pub(crate) fn prefault(&self) {
        self.words.prefault(self.capacity_in_words());
    }
}

/// The receiver's core zeroed these words last, and fetching them back would be a third of a span's cost.
#[inline(always)]
fn prefetch_for_writing(words: *const AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, at any address.
    unsafe {
        std::arch::asm!("prefetchw [{0}]", "prefetchw [{0} + 64]", "prefetchw [{0} + 128]", in(reg) words, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = words;
}

/// Copies without atomics, which lets the compiler use vector instructions.
///
/// # Safety
///
/// Both slices are equally long, and no other thread reads or writes `target` meanwhile.
#[inline(always)]
unsafe fn copy_words(source: &[u64], target: &[AtomicU64]) {
    prefetch_for_writing(target.as_ptr().wrapping_add(PREFETCH_DISTANCE_WORDS));
    // SAFETY: an atomic may be written through a shared reference, and the caller rules out a race.
    unsafe {
        target.as_ptr().cast::<u64>().cast_mut().copy_from_nonoverlapping(source.as_ptr(), source.len())
    }
}

#[cfg(test)]
mod tests {
    use super::{MAX_RECORD_WORDS, Priority, Queue};

    fn receive_all(queue: &Queue) -> Vec<Vec<u64>> {
        let mut receiver = queue.receive();
        let mut record = Vec::new();
        std::iter::from_fn(|| receiver.next_into(&mut record).then(|| record.clone())).collect()
    }

    #[test]
    fn records_stay_whole_and_in_order_over_many_laps() {
        let queue = Queue::for_records(1).unwrap();
        for lap in 0..40 {
            let records = [vec![], vec![0; 7], vec![lap; 50_001]];
            assert!(records.iter().all(|record| queue.push(record, Priority::Normal)));
            assert_eq!(receive_all(&queue), records);
            assert!(queue.is_empty());
        }
    }

    #[test]
    fn the_last_eighth_is_kept_for_high_priority() {
        let queue = Queue::for_records(1).unwrap();
        let sixteenth = vec![1; queue.capacity_in_words() / 16 - 1];
        let fill = |priority| (0..).take_while(|_| queue.push(&sixteenth, priority)).count();
        assert_eq!(fill(Priority::Normal), 14);
        assert_eq!(fill(Priority::High), 2);
    }

    #[test]
    fn a_record_past_the_limit_is_refused_even_by_an_empty_queue() {
        let queue = Queue::for_records(1).unwrap();
        assert!(!queue.push(&vec![1; MAX_RECORD_WORDS], Priority::High));
        assert!(queue.push(&vec![1; MAX_RECORD_WORDS - 1], Priority::High));
    }
}
