//! The host's monotonic clock, which tests can move forward if this library is in `LD_PRELOAD`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static SKIPPED_NS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn advance(ns: u64) {
    SKIPPED_NS.fetch_add(ns, SeqCst);
}

pub(crate) fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::syscall(libc::SYS_clock_gettime, libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64 + SKIPPED_NS.load(SeqCst)
}

/// The wall clock stays where it is, so to the process each advance is also a step in that clock.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> libc::c_int {
    if clock != libc::CLOCK_MONOTONIC {
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as libc::c_int };
    }
    let now = now();
    unsafe {
        *time = libc::timespec { tv_sec: (now / 1_000_000_000) as _, tv_nsec: (now % 1_000_000_000) as _ }
    };
    0
}
