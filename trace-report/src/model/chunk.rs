//! One step of one rank.

use std::ops::Range;
use std::sync::Arc;

use super::PhaseKey;
use super::names::Name;

#[derive(Default)]
pub(crate) struct Chunk {
    pub(crate) step: u64,
    /// The ids of its members' chunks, which are the same on every rank that ran it. It is empty
    /// for a step that only decodes.
    pub(crate) identity: Arc<str>,
    /// The ranks that ran it share this, and the identity.
    pub(crate) members: Arc<[Member]>,
    /// When it opened on the host. 0 if that is not known.
    pub(crate) begin_ns: u64,
    /// When its `chunk.total` ran, on the GPU if that timed it. Empty at 0 if that is not known.
    pub(crate) running_ns: Range<u64>,
    pub(crate) shape: Shape,
    /// The prefix and new tokens of the request that the filter follows.
    pub(crate) followed: Option<(u64, u64)>,
    /// Whether `--step` and `--skip-warmup` keep it.
    pub(crate) is_in_steps: bool,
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

impl Chunk {
    pub(crate) fn total(&self) -> Option<&Cost> {
        self.costs.iter().find(|cost| cost.key.is_chunk_total())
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
pub(crate) struct Member {
    pub(crate) request: Box<str>,
    pub(crate) prefix_tokens: u64,
    pub(crate) new_tokens: u64,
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

/// One phase's time in a chunk.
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
    /// 0 if it is not known.
    pub(crate) end_ns: u64,
}
