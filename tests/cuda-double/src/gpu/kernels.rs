//! The two kernels that the double knows: `doctor`'s, which takes a given time, and the recorder's mark.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Release};

use super::graphs::{CAPTURE_IMPLICIT, invalidate};
use super::{Gpu, INVALID_VALUE, Operation};
use crate::clock;
use crate::outcome::{INVALID_HANDLE, Outcome, violation};

/// Devices see pinned memory at other addresses, which catches a host pointer in a launch.
const DEVICE_ADDRESSES: u64 = 1 << 60;
/// The GPU's timer does not count from where the host's does.
const TIMER_OFFSET_NS: u64 = 1_700_000_000_000_000_000;

struct Module {
    context: usize,
    context_id: u64,
    marks_so_far: u64,
}

/// A launch of the mark kernel, with its parameters.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    module: usize,
    slots: u64,
    mask: u64,
    increment: u64,
    id: u64,
    drift_ppm: f64,
}

#[derive(Default)]
pub(crate) struct Kernels {
    modules: Vec<Module>,
    pinned: Vec<Range<u64>>,
    /// The marks that have yet to run, by their time and then their order of launch.
    scheduled: BTreeMap<(u64, u64), Mark>,
    launches: u64,
    /// How much longer than a tick each mark takes.
    pub(crate) mark_cost_ns: u64,
}

impl Kernels {
    pub(crate) fn schedule(&mut self, at_ns: u64, mark: Mark) {
        self.launches += 1;
        self.scheduled.insert((at_ns, self.launches), mark);
    }

    /// Does what the marks whose time has come would have done. Nothing else can tell that this is late.
    pub(crate) fn catch_up(&mut self) {
        if self.scheduled.is_empty() {
            return;
        }
        let now = clock::now();
        while let Some(due) = self.scheduled.first_entry().filter(|first| first.key().0 <= now) {
            let ((at_ns, _), mark) = due.remove_entry();
            let counter = &mut self.modules[mark.module].marks_so_far;
            let number = std::mem::replace(counter, *counter + mark.increment);
            let address = mark.slots - DEVICE_ADDRESSES + (number & mark.mask) * 16;
            // SAFETY: the launch checked that every slot is in pinned memory, which is never given back.
            let [time, tag] = unsafe { &*(address as *const [AtomicU64; 2]) };
            time.store(TIMER_OFFSET_NS + at_ns + (at_ns as f64 * mark.drift_ppm * 1e-6) as u64, Release);
            tag.store(number << 20 | mark.id, Release);
        }
    }

    fn is_pinned(&self, addresses: Range<u64>) -> bool {
        self.pinned.iter().any(|pinned| pinned.start <= addresses.start && addresses.end <= pinned.end)
    }
}

impl Gpu {
    /// Returns the module's handle.
    pub(crate) fn load_module(&mut self) -> Outcome<usize> {
        self.forbid_allocation_during_capture()?;
        let context = self.current()?;
        let context_id = self.context(context)?.id;
        self.kernels.modules.push(Module { context, context_id, marks_so_far: 0 });
        Ok(self.kernels.modules.len())
    }

    /// A function's handle has its module's, and in its last bit whether it is the mark.
    pub(crate) fn function(module: usize, name: &CStr) -> usize {
        module * 2 + usize::from(name == c"prefill_trace_mark")
    }

    pub(crate) fn pin(&mut self, address: u64, bytes: u64) -> Outcome {
        self.forbid_allocation_during_capture()?;
        self.current()?;
        self.kernels.pinned.push(address..address + bytes);
        Ok(())
    }

    pub(crate) fn device_address(&self, address: u64) -> Outcome<u64> {
        if self.kernels.is_pinned(address..address + 1) {
            Ok(address + DEVICE_ADDRESSES)
        } else {
            Err(INVALID_VALUE)
        }
    }

    /// `parameter` reads the kernel's parameter of that index.
    pub(crate) fn launch(
        &mut self,
        function: usize,
        stream: usize,
        parameter: impl Fn(usize) -> u64,
    ) -> Outcome {
        let module = (function / 2).wrapping_sub(1);
        let &Module { context, context_id, .. } = self.kernels.modules.get(module).ok_or(INVALID_HANDLE)?;
        let device = self.context(context)?.device;
        if self.context(context)?.id != context_id {
            return Err(violation("use of a kernel from before a context reset"));
        }
        if self.current()? != context || self.stream(stream)?.context != context {
            return Err(violation("a launch in another context than its kernel's"));
        }
        invalidate(self.blocking_captures(stream)?, CAPTURE_IMPLICIT)?;
        if function.is_multiple_of(2) {
            return self.submit(stream, Operation::Work(parameter(0)));
        }
        let [slots, mask, increment, id] = [0, 1, 2, 3].map(parameter);
        let first = slots.wrapping_sub(DEVICE_ADDRESSES);
        if !self.kernels.is_pinned(first..first.wrapping_add((mask + 1) * 16)) {
            return Err(violation("a kernel that writes to memory that is not mapped"));
        }
        let drift_ppm = self.drift_ppm.get(&device).copied().unwrap_or(0.0);
        self.submit(stream, Operation::Mark(Mark { module, slots, mask, increment, id, drift_ppm }))
    }
}
