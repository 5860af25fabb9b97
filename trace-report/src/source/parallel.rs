//! Makes several small reads at once, since each may be a round trip to another machine.

use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::memory::has_room_for_threads;

const MAX_THREADS: usize = 8;

/// The results are in the order of the items.
pub(crate) fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items = Vec::from_iter(items);
    let threads = items.len().min(MAX_THREADS);
    let waiting = Mutex::new(items.into_iter().enumerate());
    let results = Mutex::new(Vec::new());
    let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
    on_threads(threads, || {
        while let Some((index, item)) = next() {
            let result = work(item);
            results.lock().unwrap_or_else(PoisonError::into_inner).push((index, result));
        }
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` on this thread, and on others until there are `count`.
pub(crate) fn on_threads(count: usize, work: impl Fn() + Sync) {
    let count = if count > 1 && has_room_for_threads() { count } else { 1 };
    thread::scope(|scope| {
        for _ in 1..count {
            // If there is no thread to be had, this one does it all.
            let _ = thread::Builder::new().spawn_scoped(scope, &work);
        }
        work();
    });
}
