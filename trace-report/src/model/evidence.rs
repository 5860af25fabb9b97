//! What a `trace.chunk` row says went on in a chunk, and before it.

use serde::{Deserialize, Serialize};

/// A figure that the row lacks is 0, unless it matters that it was not measured.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Evidence {
    pub(crate) cpu_ms: Option<f32>,
    pub(crate) run_queue_ms: f32,
    pub(crate) voluntary_switches: u32,
    pub(crate) involuntary_switches: u32,
    pub(crate) other_threads_cpu_ms: f32,
    pub(crate) gc_ms: f32,
    pub(crate) compile_ms: f32,
    pub(crate) alloc_retries: u32,
    pub(crate) device_allocs: u32,
    pub(crate) device_frees: u32,
    pub(crate) sm_mhz: Option<u32>,
    pub(crate) clock_reasons: u64,
    pub(crate) steps_before: Option<u64>,
    pub(crate) run_queue_before_ms: f32,
    pub(crate) gc_before_ms: f32,
    pub(crate) compile_before_ms: f32,
}

impl Evidence {
    pub(crate) fn times_ms(&self) -> impl Iterator<Item = f32> {
        let inside = [self.run_queue_ms, self.other_threads_cpu_ms, self.gc_ms, self.compile_ms];
        let before = [self.run_queue_before_ms, self.gc_before_ms, self.compile_before_ms];
        inside.into_iter().chain(before).chain(self.cpu_ms)
    }
}
