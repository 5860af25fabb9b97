//! What the engine's threads and the pollers hand to the writer.

use std::sync::Arc;

use crate::fields::Fields;
use crate::member::Member;

pub(crate) enum Message {
    ChunkBegin { step: u64, start_ns: u64, members: Vec<Member>, fields: Fields },
    ChunkEnd { step: u64, end_ns: u64, spans: u64, pending: u64, dropped: u64 },
    Note { step: Option<u64>, parent: Option<u64>, fields: Fields },
    Span(SpanRecord, Timing),
}

/// Everything about a span that the host knows when it ends.
pub(crate) struct SpanRecord {
    pub(crate) step: Option<u64>,
    pub(crate) event: u64,
    pub(crate) parent: Option<u64>,
    pub(crate) thread: u32,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) failed: bool,
    pub(crate) is_chunk_total: bool,
    pub(crate) fields: Fields,
}

pub(crate) enum Timing {
    Host,
    Cuda(CudaTime),
    /// The stream was being captured into a graph, so no work ran that could be timed.
    Captured,
    Lost(Loss),
}

pub(crate) struct CudaTime {
    pub(crate) ms: f32,
    pub(crate) start_ns: u64,
    /// How far `start_ns` can be from the truth.
    pub(crate) error_ns: u64,
    pub(crate) stream: u64,
    pub(crate) device: Arc<Device>,
}

pub(crate) struct Device {
    pub(crate) ordinal: i32,
    pub(crate) name: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loss {
    QueueFull,
    Unfinished,
    /// One driver call failed, and recording goes on.
    DriverError,
    /// The span ended on another thread, where the per-thread stream is another stream.
    ThreadChanged,
    DeviceFault,
    ContextDestroyed,
    DriverShutdown,
    NoDriver,
}

impl Loss {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::QueueFull => "queue_full",
            Self::Unfinished => "unfinished",
            Self::DriverError => "driver_error",
            Self::ThreadChanged => "thread_changed",
            Self::DeviceFault => "device_fault",
            Self::ContextDestroyed => "context_destroyed",
            Self::DriverShutdown => "driver_shutdown",
            Self::NoDriver => "no_driver",
        }
    }
}
