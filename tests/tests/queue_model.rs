//! Model-checks the multi-producer queue: the runtime's own file, on loom's atomics.

// The model has no use for the queue's gauges.
#[allow(dead_code)]
#[path = "../../trace-runtime/src/sys/queue/protocol.rs"]
mod protocol;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use protocol::{Priority, Queue};

const CAPACITY: usize = 4;
const MAX_RECORD_WORDS: usize = 3;

type Words = Vec<AtomicU64>;
type CachePadded<T> = T;

/// An atomic that may also be written without synchronization. Loom then fails on any access that races
/// with such a write.
#[derive(Default)]
struct AtomicU64 {
    value: loom::sync::atomic::AtomicU64,
    access: UnsafeCell<()>,
}

// SAFETY: the cell holds nothing. It only has loom check the order of accesses.
unsafe impl Sync for AtomicU64 {}

impl AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        let value = self.value.load(order);
        self.access.with(|_| value)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.access.with(|_| ());
        self.value.store(value, order);
    }

    fn fetch_update(
        &self,
        set: Ordering,
        fetch: Ordering,
        update: impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        self.value.fetch_update(set, fetch, update)
    }
}

unsafe fn copy_words(source: &[u64], target: &[AtomicU64]) {
    assert_eq!(source.len(), target.len());
    for (&value, word) in source.iter().zip(target) {
        word.access.with_mut(|_| ());
        word.value.store(value, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Backoff {}

impl Backoff {
    fn snooze(&mut self) {
        thread::yield_now();
    }
}

fn receive_all(queue: &Queue) -> Vec<Vec<u64>> {
    let mut receiver = queue.receive();
    let mut record = Vec::new();
    std::iter::from_fn(|| receiver.next_into(&mut record).then(|| record.clone())).collect()
}

/// Starts with `queued` in the queue. Then each of `records` is pushed by a thread of its own, while this
/// thread receives. Returns every sequence that was received, over all interleavings.
fn explore(queued: &'static [&[u64]], records: &'static [&[u64]]) -> BTreeSet<Vec<Vec<u64>>> {
    let outcomes = std::sync::Arc::new(Mutex::new(BTreeSet::new()));
    let seen = outcomes.clone();
    loom::model(move || {
        let words = (0..CAPACITY + MAX_RECORD_WORDS).map(|_| AtomicU64::default());
        let queue = Arc::new(Queue::new(words.collect()));
        assert!(queued.iter().all(|record| queue.push(record, Priority::High)));
        let send = |&record: &&'static [u64]| {
            let queue = queue.clone();
            thread::spawn(move || queue.push(record, Priority::High).then_some(record))
        };
        let senders: Vec<_> = records.iter().map(send).collect();

        let mut received = receive_all(&queue);
        let mut accepted = queued.to_vec();
        accepted.extend(senders.into_iter().filter_map(|sender| sender.join().unwrap()));
        received.extend(receive_all(&queue));

        // Exactly what was accepted comes out, whole, and the queue is then as good as new.
        let mut sorted = received.clone();
        sorted.sort();
        accepted.sort();
        assert_eq!(sorted, accepted);
        assert!(queue.is_empty() && queue.words.iter().all(|word| word.load(Ordering::Relaxed) == 0));
        seen.lock().unwrap().insert(received);
    });
    outcomes.lock().unwrap().clone()
}

#[test]
fn two_senders_records_arrive_whole_in_either_order() {
    let outcomes = explore(&[], &[&[10], &[20]]);
    assert_eq!(outcomes, BTreeSet::from([vec![vec![10], vec![20]], vec![vec![20], vec![10]]]));
}

#[test]
fn words_are_reused_only_after_they_have_been_read_also_across_the_end() {
    // The queue has one free word, so either record fits only once the first has been received.
    let outcomes = explore(&[&[1, 2]], &[&[10], &[20]]);
    let lengths: BTreeSet<_> = outcomes.iter().map(Vec::len).collect();
    assert_eq!(lengths, BTreeSet::from([1, 2, 3]));
}
