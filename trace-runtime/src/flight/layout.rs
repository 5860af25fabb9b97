//! Where things lie in a flight file, in native-endian words: a header, the `trace.open` row, and
//! then one section of slots for each thread.

/// `PTFLIGHT`, and then the layout's version.
pub(super) const SIGNATURE: [u64; 2] = [u64::from_ne_bytes(*b"PTFLIGHT"), 1];
pub(super) const OPEN_ROW: std::ops::Range<usize> = 32..1024;

pub(super) const SECTIONS: usize = 64;
/// The last few sections have no owner. Threads that came too late for one take turns in them.
pub(super) const OWNED_SECTIONS: usize = 56;
pub(super) const SLOTS_PER_SECTION: usize = 128;
pub(super) const SLOT_WORDS: usize = 16;
pub(super) const FILE_WORDS: usize = OPEN_ROW.end + SECTIONS * SLOTS_PER_SECTION * SLOT_WORDS;

/// A slot's payload: start, step, flags, two numbers, and the label. The numbers are a span's layer,
/// or a chunk's longest prefix and new tokens. The label is the phase and, after a NUL, a layer's name.
pub(super) const PAYLOAD_WORDS: usize = SLOT_WORDS - 2;
pub(super) const LABEL_WORDS: usize = PAYLOAD_WORDS - 5;

/// The step's word has the thread's number on top.
pub(super) const THREAD_SHIFT: u32 = 40;

// The flags word has the parent's slot plus one in its low half, and the label's length on top.
pub(super) const HAS_LAYER_NUMBER: u64 = 1 << 32;
pub(super) const IS_CHUNK: u64 = 1 << 33;
pub(super) const GPU_BEFORE: u64 = 1 << 34;
pub(super) const GPU_INSIDE: u64 = 1 << 35;
pub(super) const IS_UNRECORDED: u64 = 1 << 36;
pub(super) const IS_STARTUP: u64 = 1 << 37;
pub(super) const LENGTH_SHIFT: u32 = 48;

/// A figure in a flight file's header. Each is one word, so none can be torn.
#[derive(Clone, Copy)]
pub enum Gauge {
    /// When the writer last ran, on the monotonic clock.
    HeartbeatNs = 2,
    /// Unix time less monotonic time, wrapping.
    UnixOffsetNs,
    /// Spans that are open or waiting.
    QueueDepth,
    /// The most that there may be.
    QueueLimit,
    /// Spans that are in the file.
    Written,
    /// Spans that are lost.
    Lost,
    /// New tokens in every chunk that has ended, sampled or not.
    Tokens,
    /// Their recent rate.
    TokensPerSecond,
    /// 1 while recording is paused.
    Paused,
    /// 1 while writes fail.
    WriteFailing,
    /// 1 once recording has ended.
    Closed,
    /// Spans that found no slot.
    Unwatched,
    /// When the process last ran at all, on the monotonic clock.
    PulseNs,
    /// Every span that had started by this time is in the file, or counted there as lost.
    WrittenUpToNs,
}
