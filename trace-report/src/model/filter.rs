//! Which part of a trace to analyse. With steps or times, the rest of a long trace is not even read.

use std::ops::RangeInclusive;

use foldhash::HashSet;
use trace_runtime::__private::request_hash;
use wildmatch::WildMatch;

use super::control::RequestRow;
use super::time::Window;

/// Tables show this much of a hash, so it must be enough to ask for the request.
pub const SHORT_HASH_DIGITS: usize = 8;

/// Which spans to analyse. The default keeps all, and so does an empty list.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Phase names, in which `*` stands for any text.
    pub phases: Vec<String>,
    /// Ranks.
    pub ranks: Vec<RangeInclusive<u64>>,
    /// Steps. Those of flat rows count each rank's chunks from 0.
    pub steps: Vec<RangeInclusive<u64>>,
    /// How many of each rank's first chunks to leave out.
    pub skip_warmup: u64,
    /// Keeps the chunks of the request with this id, alias or hash. The start of a hash is enough.
    pub request: Option<String>,
    /// The `PREFILL_TRACE_KEY` that the engine had.
    pub key: Option<Vec<u8>>,
    /// Keeps the chunks that began, and the requests that arrived, in this stretch of time.
    pub window: Window,
    /// The hashes of the requests that have `request` as an alias.
    pub(crate) aliased: Vec<String>,
}

fn is_among(ranges: &[RangeInclusive<u64>], number: u64) -> bool {
    ranges.is_empty() || ranges.iter().any(|range| range.contains(&number))
}

impl Filter {
    pub(crate) fn keeps_phase(&self, phase: &str) -> bool {
        self.phases.is_empty() || self.phases.iter().any(|pattern| WildMatch::new(pattern).matches(phase))
    }

    pub(crate) fn keeps_rank(&self, rank: u32) -> bool {
        is_among(&self.ranks, rank.into())
    }

    pub(crate) fn keeps_step(&self, step: u64) -> bool {
        is_among(&self.steps, step)
    }

    pub(crate) fn keeps_spans_outside_chunks(&self) -> bool {
        self.steps.is_empty() && self.request.is_none()
    }

    /// How to recognise the followed request in a run's rows.
    pub(crate) fn followed(&self, run: &str) -> Option<Followed> {
        let id = self.request.as_deref()?;
        let typed = id.trim();
        let mut names = HashSet::from_iter(self.aliased.clone());
        names.extend([id, typed].map(|id| request_hash(run, self.key.as_deref(), id)));
        names.insert(id.into());
        let is_hash = typed.len() >= SHORT_HASH_DIGITS && typed.bytes().all(|byte| byte.is_ascii_hexdigit());
        Some(Followed { names, start_of_hash: is_hash.then(|| typed.to_ascii_lowercase()) })
    }
}

pub(crate) struct Followed {
    names: HashSet<String>,
    start_of_hash: Option<String>,
}

impl Followed {
    pub(crate) fn is(&self, hash: &str) -> bool {
        self.names.contains(hash)
            || self.start_of_hash.as_deref().is_some_and(|start| hash.starts_with(start))
    }

    pub(crate) fn is_in(&self, row: &RequestRow) -> bool {
        self.is(&row.request) || row.aliases.iter().any(|alias| self.is(alias))
    }
}
