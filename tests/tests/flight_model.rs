//! Model-checks the flight ring's slot protocol: the runtime's own file, on loom's atomics.

#[path = "../../trace-runtime/src/flight/slot.rs"]
mod slot;

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use loom::sync::Arc;
use loom::sync::atomic::{AtomicU64, fence};
use loom::thread;
use slot::{Reading, Slot};

/// The readings that some interleaving gave, so that the test fails if it explores nothing.
static SEEN: AtomicU8 = AtomicU8::new(0);

fn words() -> Arc<[AtomicU64; 4]> {
    Arc::new(std::array::from_fn(|_| AtomicU64::new(0)))
}

/// As the reader does: three copies, each with no order among its words, and a fence after each.
fn read(words: &[AtomicU64]) -> Reading<2> {
    // The first and last copies are used only for their version, so the rest would only add interleavings.
    let copy = |count: usize| {
        let copied: Vec<_> = words[..count].iter().map(|word| word.load(Relaxed)).collect();
        fence(Acquire);
        copied
    };
    Reading::of(&copy(1), &copy(words.len()), &copy(1))
}

/// Span `n` has the payload `[n, n]`, and ends at `100 + n`.
fn check(words: &[AtomicU64]) {
    let kind = match read(words) {
        Reading::Unused => 1,
        Reading::Torn => 2,
        Reading::Overwritten => 4,
        Reading::Whole { end, payload: [first, second] } => {
            assert!(
                first != 0 && first == second && [0, 100 + first].contains(&end),
                "{first} {second} {end}"
            );
            8
        }
    };
    SEEN.fetch_or(kind, Relaxed);
}

#[test]
fn a_reader_never_takes_a_mix_of_two_spans_for_one() {
    loom::model(|| {
        let shared = words();
        let own = shared.clone();
        let writer = thread::spawn(move || {
            let slot = Slot(&*own);
            slot.begin([1], &[1]);
            slot.end(101);
            assert!(slot.is_free());
            slot.begin([2], &[2]);
            slot.end(102);
        });
        check(&*shared);
        writer.join().unwrap();
    });
    assert_eq!(SEEN.load(Relaxed), 15);
}

#[test]
fn a_span_that_another_thread_ends_is_not_reused_before_that() {
    loom::model(|| {
        let shared = words();
        Slot(&*shared).begin([1], &[1]);
        let ender = shared.clone();
        let reader = shared.clone();
        let threads = [thread::spawn(move || Slot(&*ender).end(101)), thread::spawn(move || check(&*reader))];
        let is_reused = Slot(&*shared).is_free();
        if is_reused {
            Slot(&*shared).begin([2], &[2]);
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let expected = if is_reused { (0, [2, 2]) } else { (101, [1, 1]) };
        assert_eq!(read(&*shared), Reading::Whole { end: expected.0, payload: expected.1 });
    });
}
