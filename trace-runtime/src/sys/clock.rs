//! The host's clocks.

/// Nanoseconds on `CLOCK_MONOTONIC`, which every process of a host shares.
#[inline]
pub fn monotonic_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// What to add to the monotonic clock, wrapping, to get Unix nanoseconds.
pub fn unix_offset_ns() -> u64 {
    let unix = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    (unix.as_nanos() as u64).wrapping_sub(monotonic_ns())
}
