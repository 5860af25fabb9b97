//! Mapped memory, seen as atomic words.

use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapMut, MmapRaw};

pub(crate) struct Words(pub(crate) MmapRaw);

impl Words {
    /// Zeros that take no memory until they are touched.
    pub(crate) fn anonymous(count: usize) -> io::Result<Self> {
        Ok(Self(MmapMut::map_anon(count * size_of::<u64>())?.into()))
    }

    /// Takes the page faults of the first `count` words now, where the kernel can.
    pub(crate) fn prefault(&self, count: usize) {
        let _ = self.0.advise_range(memmap2::Advice::PopulateWrite, 0, count * size_of::<u64>());
    }
}

impl std::ops::Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: a mapping is page-aligned and lives as long as `self`, any bits are a valid word,
        // and it is only ever reached through this slice.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>()) }
    }
}
