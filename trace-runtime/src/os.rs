//! The few operating system services that the recorder needs.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::{io, mem, ptr, thread};

/// Nanoseconds on `CLOCK_MONOTONIC`, which every process of a host shares.
#[inline]
pub fn monotonic_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// What to add to the monotonic clock, wrapping, to get Unix nanoseconds.
pub fn unix_offset_ns() -> u64 {
    let unix = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    (unix.as_nanos() as u64).wrapping_sub(monotonic_ns())
}

/// Prints one line on stderr. Unlike `eprintln!` it cannot panic, and takes no lock that a fork
/// could have left held.
pub fn warn(message: impl std::fmt::Display) {
    let line = format!("prefill-trace: {message}\n");
    // SAFETY: the pointer and length describe `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

#[derive(Default)]
pub(crate) struct WarnOnce(AtomicBool);

impl WarnOnce {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn warn(&self, message: impl std::fmt::Display) {
        if !self.0.swap(true, Relaxed) {
            warn(message);
        }
    }
}

/// A small number that names the calling thread, counted from 1.
#[inline]
pub(crate) fn thread_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static NUMBER: u32 = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

pub(crate) fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves the last byte as a terminator.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    text_before_nul(&name)
}

pub(crate) fn file_system(path: &Path) -> io::Result<libc::statfs> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: zeros are a valid `statfs`, and both pointers outlive the call.
    unsafe {
        let mut found = mem::zeroed();
        if libc::statfs(path.as_ptr(), &mut found) == 0 { Ok(found) } else { Err(io::Error::last_os_error()) }
    }
}

pub(crate) fn text_before_nul(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

/// Starts a thread with every signal blocked, so that signals keep going to the engine's threads.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    // SAFETY: both sets are initialised before they are read, and the mask is put back.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned.map(|handle| handle.thread().clone())
    }
}

/// Locks a mutex whose data stays valid through a panic.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
