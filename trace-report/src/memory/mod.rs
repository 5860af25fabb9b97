//! Refuses work that would not fit in memory, before the allocator or the kernel ends the process for it.

mod limits;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::ReadError;

/// For what grows between two checks, and for whatever else the process does.
const SPARE_BYTES: u64 = 16 << 20;

/// By all the reads that are under way in this process.
static RESERVED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Memory that is not in use yet, and that other reads must leave free.
#[derive(Default)]
pub(crate) struct Reservation(u64);

impl Reservation {
    /// Fails unless this much more can be allocated.
    pub(crate) fn set(&mut self, bytes: u64) -> Result<(), ReadError> {
        let all_before = RESERVED_BYTES.fetch_add(bytes.wrapping_sub(self.0), Relaxed);
        let needed = all_before - self.0 + bytes + SPARE_BYTES;
        self.0 = bytes;
        let too_tight = || limits::tightest().filter(|room| room.free_bytes < needed);
        if too_tight().is_none() {
            return Ok(());
        }
        return_freed_memory();
        too_tight().map_or(Ok(()), |room| Err(ReadError::TooLarge { limit: room.to_string() }))
    }

    /// The same, if that is more than it has, and enough to matter.
    pub(crate) fn raise_to(&mut self, bytes: u64) -> Result<(), ReadError> {
        if bytes > self.0.max(SPARE_BYTES / 16) { self.set(bytes) } else { Ok(()) }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// The allocator keeps what was freed, for the thread that had it. To the kernel that is still in use.
pub(crate) fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The allocator sets 64 MiB of addresses aside for each thread, and takes a page for each allocation if it cannot.
pub(crate) fn has_room_for_threads() -> bool {
    limits::address_space().is_none_or(|room| room.free_bytes >= 2 << 30)
}
