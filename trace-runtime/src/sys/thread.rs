//! Starting and naming threads.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem, ptr, thread};

/// A small number that names the calling thread, counted from 1.
#[inline]
pub(crate) fn thread_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static NUMBER: u32 = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

/// Starts a thread with every signal blocked, so that signals keep going to the engine's threads.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    // SAFETY: both sets are initialised before they are read, and the mask is put back.
    unsafe {
        let mut all_signals = mem::zeroed();
        let mut own_mask = mem::zeroed();
        libc::sigfillset(&mut all_signals);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all_signals, &mut own_mask);
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &own_mask, ptr::null_mut());
        spawned.map(|handle| handle.thread().clone())
    }
}

/// Locks a mutex whose data stays valid through a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
