//! What only a source on another machine has to say.

use serde::{Deserialize, Serialize};

/// What a node has read from the two ends of one of its files, so that their bytes need not travel.
#[derive(Clone, Serialize, Deserialize)]
pub struct Digest {
    /// Its `trace.open` row, and its `trace.engine` row if it has one.
    pub head: String,
    /// Only a process's last segment has one.
    pub tail: Option<TailDigest>,
}

/// What the last bytes of a file hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct TailDigest {
    /// How many were read.
    pub(crate) bytes: u64,
    /// Its `trace.close`, or its last row if that is `trace.idle`, or nothing.
    pub(crate) ending_row: String,
    pub(crate) last_row_ns: u64,
    pub(crate) phases: Vec<PhaseDigest>,
    pub(crate) meets_other_replicas: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PhaseDigest {
    pub(crate) phase: String,
    pub(crate) is_cuda: bool,
    pub(crate) count: usize,
    /// The bits of the median in ms, since JSON parsers may round a float.
    pub(crate) median_bits: u64,
}
