//! The host memory that the mark kernel writes, and the launches of that kernel.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Acquire;

use crate::cuda::driver::{Code, Driver};
use crate::cuda::graph_calls::{Kernel, map_to_device};
use crate::sys::mapping::Words;

const PTX: &str = concat!(include_str!("mark.ptx"), "\0");
const KERNEL_NAME: &CStr = c"prefill_trace_mark";

/// A tag has the id below this bit, and the number above it. The kernel has the same figure.
pub(super) const ID_BITS: u32 = 20;
/// A mark is overwritten when this many more have been written.
pub(super) const RING_SLOTS: u64 = 1 << 16;
/// These follow the ring. Each is written only by a launch that names it.
pub(super) const FIXED_SLOTS: u64 = 1 << 14;
const SLOT_WORDS: u64 = 2;

/// What one launch of the kernel wrote. No launch has the id 0, which is what unwritten memory holds.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) gpu_ns: u64,
    /// How many marks had been written to the ring before it.
    pub(super) number: u64,
    pub(super) id: u32,
}

pub(super) struct Ring {
    kernel: Kernel,
    /// Ours and not the driver's, so that it can be read when the context is gone. It stays pinned, and so mapped.
    memory: ManuallyDrop<Words>,
    device_address: u64,
}

impl Ring {
    /// Makes one for the current context. This may wait for the GPU, and must not be done in a capture.
    pub(super) fn new(driver: &Driver) -> Result<Self, Code> {
        let words = (RING_SLOTS + FIXED_SLOTS) * SLOT_WORDS;
        let memory = Words::anonymous(words as usize).map_err(|_| Code::OUT_OF_MEMORY)?;
        // After a fork, copying on write could part this process from the pages that the GPU writes.
        memory.0.advise(memmap2::Advice::DontFork).map_err(|_| Code::OUT_OF_MEMORY)?;
        let kernel = Kernel::load(driver, PTX, KERNEL_NAME)?;
        let memory = ManuallyDrop::new(memory);
        Ok(Self { kernel, device_address: map_to_device(driver, &memory)?, memory })
    }

    /// Has the GPU write a mark to the ring's next slot.
    pub(super) fn launch_mark(&self, stream: usize, id: u32) -> Result<(), Code> {
        self.kernel.launch(stream, [self.device_address, RING_SLOTS - 1, 1, id.into()])
    }

    /// Has the GPU write to a fixed slot, which takes no number.
    pub(super) fn launch_fixed(&self, stream: usize, slot: u64, id: u32) -> Result<(), Code> {
        let address = self.device_address + (RING_SLOTS + slot) * SLOT_WORDS * size_of::<u64>() as u64;
        self.kernel.launch(stream, [address, 0, 0, id.into()])
    }

    /// `None` if a later mark has taken its place.
    pub(super) fn mark(&self, number: u64) -> Option<Stamp> {
        Some(self.read(number % RING_SLOTS)).filter(|mark| mark.number == number && mark.id != 0)
    }

    /// `None` unless the launch with this id has run.
    pub(super) fn fixed(&self, slot: u64, id: u32) -> Option<Stamp> {
        Some(self.read(RING_SLOTS + slot)).filter(|stamp| stamp.id == id)
    }

    fn read(&self, slot: u64) -> Stamp {
        let at = (slot * SLOT_WORDS) as usize;
        let tag = self.memory[at + 1].load(Acquire);
        let gpu_ns = self.memory[at].load(Acquire);
        Stamp { gpu_ns, number: tag >> ID_BITS, id: (tag % (1 << ID_BITS)) as u32 }
    }
}
