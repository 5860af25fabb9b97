//! Parses a file's blocks on several threads, and hands over their rows in the file's order.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::model::names::{Interner, Names};
use crate::row::{Parsed, parse};
use crate::source::{Blocks, lines, on_threads};

/// The rows are used one block at a time, so more threads would only wait.
const MAX_THREADS: usize = 4;

/// The threads take turns at this, in the order of their blocks.
struct Turn<F, E> {
    /// The block whose turn it is.
    block: u64,
    /// The last line that was visited.
    line: u64,
    visit: F,
    failure: Option<E>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `visit` with each line's number and content, until it fails.
pub(super) fn scan<E: Send>(
    blocks: &mut Blocks,
    names: &Mutex<Names>,
    visit: impl FnMut(u64, &Parsed) -> Result<(), E> + Send,
) -> Result<(), E> {
    let blocks_and_count = Mutex::new((blocks, 0u64));
    let changed = Condvar::new();
    let turn = Mutex::new(Turn { block: 0, line: 0, visit, failure: None });
    let work = || {
        let mut block = Vec::new();
        let mut rows = Vec::new();
        let mut interner = Interner::new(names);
        loop {
            let number = {
                let (blocks, taken) = &mut *lock(&blocks_and_count);
                if !blocks.next_into(&mut block) {
                    return;
                }
                *taken += 1;
                *taken - 1
            };
            rows.clear();
            rows.extend(lines(&block).map(|line| parse(line, &mut interner)));
            let waited = changed.wait_while(lock(&turn), |turn| turn.block != number);
            let turn = &mut *waited.unwrap_or_else(PoisonError::into_inner);
            // The next thread needs the lock too, so it may be woken now, and is even if `visit` panics.
            turn.block += 1;
            changed.notify_all();
            if turn.failure.is_none() {
                let visit = |row: &Parsed| {
                    turn.line += 1;
                    (turn.visit)(turn.line, row)
                };
                turn.failure = rows.iter().try_for_each(visit).err();
            }
            if turn.failure.is_some() {
                return;
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    on_threads(threads, work);
    lock(&turn).failure.take().map_or(Ok(()), Err)
}
