//! A trace in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use serde::Serialize;

use crate::row::{Close, Gap, Open};

/// The rows of one run: all its ranks, and one launch of each.
pub struct Trace {
    pub(crate) recordings: Vec<Recording>,
    /// Lines that could not be read, which may belong to any run.
    pub(crate) damage: Vec<String>,
}

/// What measured a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// CUDA events.
    Cuda,
    /// The host's monotonic clock.
    Host,
}

/// What one rank of one process wrote.
#[derive(Default)]
pub(crate) struct Recording {
    pub(crate) path: PathBuf,
    pub(crate) rank: u32,
    pub(crate) run: String,
    /// Flat rows have none.
    pub(crate) open: Option<Open>,
    pub(crate) close: Option<Close>,
    pub(crate) last_host_ns: u64,
    pub(crate) chunks: BTreeMap<u64, Chunk>,
    pub(crate) spans: Vec<Span>,
    pub(crate) noted: BTreeSet<Rc<str>>,
    pub(crate) gaps: Vec<Gap>,
    /// A phase, and why it was not timed.
    pub(crate) skips: BTreeSet<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Chunk {
    /// The ids of its members' chunks, which are the same on every rank that ran it. It is empty
    /// for a step that only decodes.
    pub(crate) identity: String,
    pub(crate) longest_prefix: u64,
    pub(crate) has_begun: bool,
    pub(crate) has_ended: bool,
}

pub(crate) struct Span {
    pub(crate) phase: Rc<str>,
    pub(crate) step: Option<u64>,
    pub(crate) event: Option<u64>,
    pub(crate) parent: Option<u64>,
    pub(crate) thread: Option<u64>,
    pub(crate) host_start_ns: u64,
    pub(crate) wall_ms: f64,
    pub(crate) clock: Clock,
    /// Its time and start on that clock.
    pub(crate) ms: f64,
    pub(crate) start_ns: Option<u64>,
    pub(crate) stream: Option<u64>,
    pub(crate) failed: bool,
    pub(crate) group: Option<Rc<str>>,
}

impl Recording {
    pub(crate) fn position_in(&self, group: &str) -> Option<u32> {
        self.open.as_ref()?.groups.get(group).copied()
    }

    /// Where each span's parent stands in `spans`.
    pub(crate) fn parents(&self) -> Vec<Option<usize>> {
        let places: HashMap<_, _> =
            self.spans.iter().enumerate().filter_map(|(place, span)| Some((span.event?, place))).collect();
        // A parent starts first. Insisting on that keeps a damaged trace from forming a cycle.
        let is_possible = |span: &Span, parent: &u64| self.open.is_none() || Some(*parent) < span.event;
        let parent =
            |span: &Span| places.get(&span.parent.filter(|parent| is_possible(span, parent))?).copied();
        self.spans.iter().map(parent).collect()
    }
}
