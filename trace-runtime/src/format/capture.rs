//! What the recorder knows of kernel captures. The Python package makes them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Where a chunk that is about to open stands with `prefill-trace capture`.
pub struct CaptureRequest {
    /// The trace folder, which holds the request.
    pub dir: PathBuf,
    /// It differs for each request. `None` if there is none.
    pub version: Option<u64>,
    /// The chunk's rank.
    pub rank: u32,
    /// Its step.
    pub step: u64,
}

static CAN_CAPTURE: AtomicBool = AtomicBool::new(false);

/// Says, for `trace.open`, that this process answers requests for a capture.
pub fn declare_can_capture() {
    CAN_CAPTURE.store(true, Relaxed);
}

pub(crate) fn can_capture() -> bool {
    CAN_CAPTURE.load(Relaxed)
}
