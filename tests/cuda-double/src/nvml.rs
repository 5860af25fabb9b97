//! The few functions of `libnvidia-ml.so.1` that the recorder calls. The same file is loaded under that name.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_uint};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const NOT_FOUND: u32 = 6;
const SM_CLOCK: c_uint = 1;

/// The clock of the card with this ordinal. Every other card runs at full speed.
pub(crate) static SLOW_CARD: AtomicU64 = AtomicU64::new(0);
pub(crate) static MHZ: AtomicU64 = AtomicU64::new(FULL_MHZ);
pub(crate) static REASONS: AtomicU64 = AtomicU64::new(0);
pub(crate) static HANGS: AtomicBool = AtomicBool::new(false);
/// How many readings have begun.
pub(crate) static READINGS: AtomicU64 = AtomicU64::new(0);
const FULL_MHZ: u64 = 1980;

/// All but the last byte, which is the card's ordinal.
const UUID_START: &str = "GPU-abababab-abab-abab-abab-ababababab";

pub(crate) fn uuid(ordinal: u8) -> [u8; 16] {
    let mut bytes = [0xab; 16];
    bytes[15] = ordinal;
    bytes
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, handle: *mut u64) -> u32 {
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    let Some(Ok(ordinal)) = uuid.strip_prefix(UUID_START).map(|end| u64::from_str_radix(end, 16)) else {
        return NOT_FOUND;
    };
    unsafe { handle.write(ordinal + 1) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetClockInfo(handle: u64, clock: c_uint, mhz: *mut c_uint) -> u32 {
    if clock != SM_CLOCK {
        return NOT_FOUND;
    }
    READINGS.fetch_add(1, SeqCst);
    while HANGS.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(1));
    }
    unsafe { mhz.write(if is_slow(handle) { MHZ.load(SeqCst) } else { FULL_MHZ } as c_uint) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetCurrentClocksEventReasons(handle: u64, reasons: *mut u64) -> u32 {
    unsafe { reasons.write(if is_slow(handle) { REASONS.load(SeqCst) } else { 0 }) };
    0
}

fn is_slow(handle: u64) -> bool {
    handle == SLOW_CARD.load(SeqCst) + 1
}
