//! A trace in memory. It keeps each span's time, for percentiles, and each chunk's totals; the rows
//! themselves are not kept.

pub(crate) mod control;
pub(crate) mod filter;
pub(crate) mod last_seen;
pub(crate) mod names;
pub(crate) mod plans;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use crate::model::control::{Close, Gap, Open};
use crate::model::filter::Filter;
use crate::model::last_seen::LastSeen;
use crate::model::names::{Name, Names};
use crate::model::plans::Plans;

/// The rows of one run: all its ranks, and one launch of each.
pub struct Trace {
    pub(crate) recordings: Vec<Recording>,
    /// The ranks that the run should have.
    pub(crate) expected_ranks: Vec<std::ops::Range<u32>>,
    /// Whether its replicas each count their ranks from 0, so that they were given new numbers.
    pub(crate) is_renumbered: bool,
    /// Lines that could not be read, which may belong to any run.
    pub(crate) damage: Vec<String>,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) names: Names,
    pub(crate) filter: Filter,
}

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LayerId {
    Number(i32),
    Name(Name),
}

/// As one word, since every span is looked up by its layer.
impl std::hash::Hash for LayerId {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u32(match *self {
            Self::Number(number) => number as u32,
            Self::Name(name) => !name.0,
        });
    }
}

/// A phase on one clock. No figure spans two of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What one rank of one process wrote.
#[derive(Default)]
pub(crate) struct Recording {
    /// Where its rows are. The first one names it in messages.
    pub(crate) line_ranges: Vec<LineRange>,
    /// It differs from `written_rank` in a replica that counts its ranks from 0.
    pub(crate) rank: u32,
    pub(crate) written_rank: u32,
    pub(crate) run: String,
    /// That of its earliest segment. Flat rows have none.
    pub(crate) open: Option<Open>,
    pub(crate) close: Option<Close>,
    /// Its last row, if that is `trace.idle`.
    pub(crate) idle: Option<Close>,
    pub(crate) lost_at_end: Option<u64>,
    pub(crate) outcome: Outcome,
    pub(crate) segments: BTreeSet<u64>,
    pub(crate) copied_segments: usize,
    pub(crate) last_host_ns: u64,
    pub(crate) span_count: u64,
    /// For flat rows only.
    pub(crate) events: Vec<u64>,
    /// In order of their steps.
    pub(crate) chunks: Vec<Chunk>,
    pub(crate) phase_stats: HashMap<(PhaseKey, Option<LayerId>), PhaseStats>,
    pub(crate) size_stats: HashMap<(PhaseKey, Name), SizeStats>,
    pub(crate) plans: Plans,
    pub(crate) fired: HashSet<Name>,
    pub(crate) gaps: BTreeMap<String, Gap>,
    /// A phase, and why it was not timed.
    pub(crate) skips: BTreeSet<(String, String)>,
    /// Steps at which recording was paused (true) or resumed.
    pub(crate) pauses: BTreeSet<(u64, bool)>,
    pub(crate) last_seen: Option<LastSeen>,
}

/// What became of a recording's process, where that explains a missing `trace.close`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    Running,
    /// It was killed while idle, with the rest of its server.
    Stopped,
    /// It was killed while idle, and the rest went on.
    DiedAlone,
    /// It ended while it could not write. Its ring has counted this many spans as lost.
    GaveUp {
        lost: u64,
    },
    #[default]
    Other,
}

/// Lines of a file, among which those of the recording's rank are its own.
pub(crate) struct LineRange {
    pub(crate) file: usize,
    pub(crate) lines: std::ops::RangeInclusive<u64>,
}

/// The selected spans of one phase, clock and layer.
#[derive(Default)]
pub(crate) struct PhaseStats {
    pub(crate) times: Vec<f64>,
    pub(crate) failed: usize,
    pub(crate) total_ms: f64,
    pub(crate) self_ms: f64,
    /// The part of `total_ms` in chunks whose `chunk.total` is on the same clock.
    pub(crate) in_chunks_ms: f64,
    pub(crate) launch_bound: usize,
    pub(crate) launch_bound_self_ms: f64,
}

#[derive(Default)]
pub(crate) struct SizeStats {
    pub(crate) sum: f64,
    pub(crate) ms: f64,
}

/// The work in a batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub(crate) prefill_tokens: f64,
    /// New tokens, decodes included.
    pub(crate) tokens: f64,
    /// Each new token times the tokens that were cached before its chunk.
    pub(crate) cached_pairs: f64,
    /// That, and the pairs within the chunk: new tokens times context.
    pub(crate) pairs: f64,
    pub(crate) longest_prefix: u64,
}

impl Shape {
    pub(crate) fn add_prefill(&mut self, prefix: u64, new: f64) {
        self.prefill_tokens += new;
        self.tokens += new;
        self.cached_pairs += new * prefix as f64;
        self.pairs += new * (prefix as f64 + new / 2.0);
        self.longest_prefix = self.longest_prefix.max(prefix);
    }

    pub(crate) fn add_decodes(&mut self, tokens: f64, context: f64) {
        self.tokens += tokens;
        self.cached_pairs += context;
        self.pairs += context;
    }
}

#[derive(Default)]
pub(crate) struct Chunk {
    pub(crate) step: u64,
    /// The ids of its members' chunks, which are the same on every rank that ran it. It is empty
    /// for a step that only decodes.
    pub(crate) identity: Box<str>,
    pub(crate) shape: Shape,
    /// The prefix and new tokens of the request that the filter follows.
    pub(crate) followed: Option<(u64, u64)>,
    pub(crate) is_selected: bool,
    pub(crate) has_begun: bool,
    pub(crate) has_ended: bool,
    pub(crate) has_failed: bool,
    /// Whether every span that it started is here.
    pub(crate) is_whole: bool,
    /// Its lowest and highest event numbers.
    pub(crate) events: Option<(u64, u64)>,
    pub(crate) costs: Box<[Cost]>,
    /// In order of starting.
    pub(crate) collective_calls: Box<[CollectiveCall]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) key: PhaseKey,
    pub(crate) count: u32,
    pub(crate) total_ms: f32,
    pub(crate) self_ms: f32,
}

/// One rank's part in a collective.
pub(crate) struct CollectiveCall {
    pub(crate) key: PhaseKey,
    pub(crate) group: Option<Name>,
    pub(crate) ms: f32,
    pub(crate) end_ns: u64,
}

impl Chunk {
    pub(crate) fn total(&self) -> Option<&Cost> {
        self.costs.iter().find(|cost| cost.key.is_chunk_total())
    }
}

impl Recording {
    pub(crate) fn position_in(&self, group: &str) -> Option<u32> {
        self.open.as_ref()?.groups.get(group).copied()
    }

    /// Its last counts, if they are final.
    pub(crate) fn final_counts(&self) -> Option<&Close> {
        self.close.as_ref().or(self.idle.as_ref().filter(|_| self.outcome == Outcome::Stopped))
    }

    /// How many segments before its first are gone.
    pub(crate) fn expired_segments(&self) -> u64 {
        self.segments.first().copied().unwrap_or(0)
    }

    /// A rank's first chunk loads kernels and fills caches.
    pub(crate) fn is_first(&self, chunk: &Chunk) -> bool {
        self.expired_segments() == 0 && self.chunks.first().is_some_and(|first| first.step == chunk.step)
    }
}

impl Trace {
    /// The recordings of the ranks that the filter keeps.
    pub(crate) fn selected(&self) -> impl Iterator<Item = &Recording> + Clone {
        self.recordings.iter().filter(|recording| self.filter.keeps_rank(recording.rank))
    }

    pub(crate) fn phase(&self, key: PhaseKey) -> &str {
        &self.names[key.phase()]
    }

    /// Whether the filter keeps this phase.
    pub(crate) fn shows(&self, key: PhaseKey) -> bool {
        self.filter.keeps_phase(self.phase(key))
    }

    pub(crate) fn layer(&self, id: LayerId) -> Layer {
        match id {
            LayerId::Number(number) => Layer::Number(number.into()),
            LayerId::Name(name) => Layer::Name(self.names[name].into()),
        }
    }

    pub(crate) fn ranks(&self) -> BTreeSet<u32> {
        self.recordings.iter().map(|recording| recording.rank).collect()
    }
}

/// Whether a phase is one in which ranks wait for each other.
pub fn is_collective(phase: &str) -> bool {
    phase.starts_with("collective.")
}
