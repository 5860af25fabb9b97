//! Asks NVIDIA's management library how fast a card runs, and why.

use std::ffi::CString;

use nvml_wrapper_sys::bindings::{NvmlLib, nvmlClockType_enum_NVML_CLOCK_SM, nvmlDevice_t};

use crate::format::hashing::hex;

pub(super) struct Card {
    /// It is never shut down or unloaded, since the engine may use it too.
    library: &'static NvmlLib,
    handle: nvmlDevice_t,
}

// SAFETY, for every call below: the bindings have the signatures of `nvml.h`, and outputs point to live values.
// They are called through their fields, since their methods panic if a function is missing.
impl Card {
    /// `None` without the library, or if it does not know the card.
    pub(super) fn find(uuid: [u8; 16]) -> Option<Self> {
        let library = Box::leak(Box::new(unsafe { NvmlLib::new("libnvidia-ml.so.1") }.ok()?));
        succeeded(unsafe { library.nvmlInit_v2.as_ref().ok()?() })?;
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|bytes| hex(&uuid[bytes]));
        let name = CString::new(format!("GPU-{}", groups.join("-"))).ok()?;
        let mut handle = std::ptr::null_mut();
        succeeded(unsafe { library.nvmlDeviceGetHandleByUUID.as_ref().ok()?(name.as_ptr(), &mut handle) })?;
        Some(Self { library, handle })
    }

    pub(super) fn sm_mhz(&self) -> Option<u32> {
        let ask = self.library.nvmlDeviceGetClockInfo.as_ref().ok()?;
        let mut mhz = 0;
        succeeded(unsafe { ask(self.handle, nvmlClockType_enum_NVML_CLOCK_SM, &mut mhz) })?;
        Some(mhz)
    }

    /// A bit for each reason why the clock is not higher.
    pub(super) fn clock_reasons(&self) -> Option<u64> {
        // The second is the name before driver 535.
        let ask = self.library.nvmlDeviceGetCurrentClocksEventReasons.as_ref();
        let ask = ask.or(self.library.nvmlDeviceGetCurrentClocksThrottleReasons.as_ref()).ok()?;
        let mut reasons = 0;
        succeeded(unsafe { ask(self.handle, &mut reasons) })?;
        Some(reasons)
    }
}

fn succeeded(code: u32) -> Option<()> {
    (code == 0).then_some(())
}
