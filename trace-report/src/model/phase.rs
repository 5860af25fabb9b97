//! What spans are grouped by, and what is summed for each group.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::Name;
use super::span_times::SpanTimes;

/// What measured a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// CUDA events.
    Cuda,
    /// The host's monotonic clock.
    Host,
}

/// The value of a `layer` field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Layer {
    /// An index.
    Number(i64),
    /// Anything else.
    Name(String),
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A [`Layer`] whose name is interned.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LayerId {
    Number(i32),
    Name(Name),
}

/// Hashes as one word, since every span is looked up by its layer.
impl std::hash::Hash for LayerId {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u32(match *self {
            Self::Number(number) => number as u32,
            Self::Name(name) => !name.0,
        });
    }
}

/// A phase on one clock. Times with different keys are never added up.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PhaseKey(u32);

impl PhaseKey {
    pub(crate) fn new(phase: Name, clock: Clock) -> Self {
        Self(phase.0 << 1 | clock as u32)
    }

    pub(crate) fn phase(self) -> Name {
        Name(self.0 >> 1)
    }

    pub(crate) fn clock(self) -> Clock {
        if self.0 & 1 == 0 { Clock::Cuda } else { Clock::Host }
    }

    pub(crate) fn is_chunk_total(self) -> bool {
        self.phase() == Name::CHUNK_TOTAL
    }

    /// Whether it only holds other work, so that its own time is in no phase.
    pub(crate) fn is_container(self) -> bool {
        matches!(self.phase(), Name::CHUNK_TOTAL | Name::LAYER | Name::GRAPH_REPLAY)
    }

    /// A small number, for tables by key.
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The selected spans of one phase, clock and layer.
#[derive(Default)]
pub(crate) struct PhaseStats {
    pub(crate) times: SpanTimes,
    pub(crate) failed: usize,
    pub(crate) total_ms: f64,
    pub(crate) self_ms: f64,
    /// The part of `total_ms` in chunks whose `chunk.total` is on the same clock.
    pub(crate) in_chunks_ms: f64,
    /// The part of `self_ms` in such chunks that no named phase encloses.
    pub(crate) uncovered_ms: f64,
    pub(crate) launch_bound: usize,
    pub(crate) launch_bound_self_ms: f64,
}

/// A field that counts bytes or elements, and the time of the spans that have it.
#[derive(Default)]
pub(crate) struct SizeStats {
    pub(crate) sum: f64,
    pub(crate) ms: f64,
}
