//! One step of one rank.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::names::Name;
use super::{Evidence, LayerId, PhaseKey};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) step: u64,
    /// The ids of its members' chunks, which are the same on every rank that ran it. It is empty
    /// for a step that only decodes.
    #[serde(with = "unshared")]
    pub(crate) identity: Arc<str>,
    /// The ranks that ran it share this, and the identity.
    #[serde(with = "unshared")]
    pub(crate) members: Arc<[Member]>,
    /// When it opened on the host. 0 if that is not known.
    pub(crate) begin_ns: u64,
    /// When its `chunk.total` ran, on the GPU if that timed it. Empty at 0 if that is not known.
    pub(crate) running_ns: Range<u64>,
    /// How long the host was in it.
    pub(crate) wall_ms: f32,
    pub(crate) shape: Shape,
    /// The prefix and new tokens of the request that the filter follows.
    pub(crate) followed: Option<(u64, u64)>,
    /// Whether `--step` and `--skip-warmup` keep it.
    pub(crate) is_in_steps: bool,
    /// Whether `--step`, `--since` and `--until` keep it. No figure may depend on any other, which need not be read.
    pub(crate) is_in_window: bool,
    pub(crate) is_selected: bool,
    /// Whether it is in memory only for the sake of its neighbours, and is judged in another portion.
    pub(crate) is_context: bool,
    pub(crate) has_begun: bool,
    pub(crate) has_ended: bool,
    pub(crate) has_failed: bool,
    /// Whether every span that it started is here.
    pub(crate) is_whole: bool,
    /// Whether the rows ended before all its spans were written or counted as lost.
    pub(crate) awaits_rows: bool,
    /// Its lowest and highest event numbers.
    pub(crate) events: Option<(u64, u64)>,
    pub(crate) costs: Box<[Cost]>,
    /// In order of starting.
    pub(crate) collective_calls: Box<[CollectiveCall]>,
    /// One for each span. Only a few chunks of a rank keep these, and every rank picks the same steps.
    pub(crate) layer_costs: Box<[LayerCost]>,
    pub(crate) failure: Option<Box<Failure>>,
    pub(crate) evidence: Option<Box<Evidence>>,
    /// Whether only its total and its evidence were recorded.
    pub(crate) is_unsampled: bool,
    pub(crate) capture: Option<Capture>,
}

/// How a kernel capture slowed a chunk.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Capture {
    Profiled,
    #[serde(other)]
    Delayed,
}

impl Chunk {
    pub(crate) fn total(&self) -> Option<&Cost> {
        self.costs.iter().find(|cost| cost.key.is_chunk_total())
    }

    /// Leaves what is known of a chunk that no filter keeps.
    pub(crate) fn make_context(&mut self) {
        self.is_context = true;
        self.is_in_window = false;
        self.is_selected = false;
        self.costs = Box::default();
        self.collective_calls = Box::default();
        self.layer_costs = Box::default();
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.running_ns.end > 0
    }

    /// When it began to run, or else when it opened.
    pub(crate) fn start_ns(&self) -> u64 {
        if self.is_timed() { self.running_ns.start } else { self.begin_ns }
    }

    pub(crate) fn has_prefill(&self) -> bool {
        !self.identity.is_empty()
    }

    pub(crate) fn has_begin_and_end(&self) -> bool {
        self.has_begun && self.has_ended
    }
}

/// A request that prefills in a chunk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) request: Box<str>,
    pub(crate) prefix_tokens: u64,
    pub(crate) new_tokens: u64,
}

/// The work in a batch.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) prefill_tokens: f64,
    /// New tokens, decodes included.
    pub(crate) tokens: f64,
    /// Each prefilling token times the tokens that were cached before its chunk.
    pub(crate) cached_pairs: f64,
    /// New tokens times context, decodes included.
    pub(crate) pairs: f64,
    /// The tokens that all its requests had cached, decoding ones too.
    pub(crate) cached_tokens: f64,
    pub(crate) longest_prefix: u64,
}

impl Shape {
    /// That of a chunk with one request.
    pub(crate) fn of(prefix: u64, new: f64) -> Self {
        let mut shape = Self::default();
        shape.add_prefill(prefix, new);
        shape
    }

    pub(crate) fn add_prefill(&mut self, prefix: u64, new: f64) {
        self.prefill_tokens += new;
        self.tokens += new;
        self.cached_tokens += prefix as f64;
        self.cached_pairs += new * prefix as f64;
        self.pairs += new * (prefix as f64 + new / 2.0);
        self.longest_prefix = self.longest_prefix.max(prefix);
    }

    pub(crate) fn add_decodes(&mut self, tokens: f64, context: f64) {
        self.tokens += tokens;
        self.cached_tokens += context;
        self.pairs += context;
    }

    /// How many tokens a new token attends to, on average.
    pub(crate) fn context(&self) -> f64 {
        self.pairs / self.tokens.max(1.0)
    }
}

/// One phase's time in a chunk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Cost {
    pub(crate) key: PhaseKey,
    pub(crate) count: u32,
    pub(crate) total_ms: f32,
    pub(crate) self_ms: f32,
    /// The part of `self_ms` in which the GPU had caught up with the host. It was idle then, or the host was waiting for it.
    pub(crate) dry_ms: f32,
    /// The self time and the layer of its longest span.
    pub(crate) longest: (f32, Option<LayerId>),
}

/// One span's self time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LayerCost {
    pub(crate) key: PhaseKey,
    pub(crate) layer: Option<LayerId>,
    pub(crate) self_ms: f32,
}

/// The innermost span that an error passed through.
#[derive(Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) key: PhaseKey,
    pub(crate) layer: Option<LayerId>,
    /// When it ended on the host.
    pub(crate) at_ns: u64,
}

/// One rank's part in a collective.
#[derive(Serialize, Deserialize)]
pub(crate) struct CollectiveCall {
    pub(crate) key: PhaseKey,
    pub(crate) group: Option<Name>,
    pub(crate) ms: f32,
    /// 0 if it is not known.
    pub(crate) end_ns: u64,
}

impl CollectiveCall {
    /// When the rank arrived.
    pub(crate) fn start_ns(&self) -> u64 {
        self.end_ns.saturating_sub((f64::from(self.ms) * 1e6) as u64)
    }
}

/// Each chunk is stored with its own copy of what it shares.
mod unshared {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<T: Serialize + ?Sized, S: Serializer>(
        value: &Arc<T>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        T::serialize(value, out)
    }

    pub(super) fn deserialize<'de, T: ?Sized, D: Deserializer<'de>>(input: D) -> Result<Arc<T>, D::Error>
    where
        Box<T>: Deserialize<'de>,
    {
        Box::<T>::deserialize(input).map(Arc::from)
    }
}
