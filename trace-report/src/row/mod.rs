//! One line of a trace, as far as the reader has a use for it.

mod head;
pub(crate) mod json;
mod parse;
mod values;

pub(crate) use parse::parse;
pub(crate) use values::{MAX_MS, missing};

use smallvec::SmallVec;

use crate::model::control::{Card, Close, Engine, Gap, Open, RequestRow, Skip};
use crate::model::names::Name;
use crate::model::plans::Plan;
use crate::model::{Capture, Evidence, LayerId, PhaseKey};

/// `None` for a blank line.
pub(crate) type Parsed = Result<Option<Row>, Fault>;

/// Why a line is no row.
#[derive(Clone)]
pub(crate) enum Fault {
    Torn,
    NotARow(String),
    NewerFormat(u64),
    PastLimit(String),
}

pub(crate) struct Row {
    /// `None` in the rows of a front end.
    pub(crate) rank: Option<u32>,
    pub(crate) step: Option<u64>,
    pub(crate) run: Option<Name>,
    pub(crate) batch: Option<Box<Batch>>,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    Span(Span, Sizes),
    Note(Name, Option<Box<Plan>>),
    Begin { start_ns: u64 },
    End { spans: Option<u64> },
    Open(Box<Open>),
    Close(Box<Close>),
    Idle(Box<Close>),
    Busy(Box<Close>),
    Gap(Box<Gap>),
    Skip(Box<Skip>),
    Card(Box<Card>),
    Engine(Box<Engine>),
    Request(Box<RequestRow>),
    Evidence(Box<EvidenceRow>),
    Pause { is_paused: bool },
    Other,
}

impl Body {
    /// That of a span or a `chunk.begin`, and otherwise 0.
    pub(crate) fn host_start_ns(&self) -> u64 {
        match self {
            Self::Begin { start_ns } => *start_ns,
            Self::Span(span, _) => span.host_start_ns,
            _ => 0,
        }
    }
}

/// A span's fields that count bytes or elements.
pub(crate) type Sizes = SmallVec<[(Name, f64); 2]>;

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) key: PhaseKey,
    pub(crate) layer: Option<LayerId>,
    pub(crate) group: Option<Name>,
    pub(crate) failed: bool,
    /// Whether it follows the chunk of its step, and is no part of it.
    pub(crate) is_after_chunk: bool,
    /// Whether marks in a graph timed it. Its `chunk.end` does not count it, and it comes before its replay.
    pub(crate) is_in_graph: bool,
    /// Whether it is a collective that all ranks leave together.
    pub(crate) is_synchronizing: bool,
    pub(crate) event: Option<u64>,
    pub(crate) parent: Option<u64>,
    pub(crate) thread: u64,
    pub(crate) stream: u64,
    pub(crate) host_start_ns: u64,
    pub(crate) wall_ms: f64,
    /// Its time and start on its own clock.
    pub(crate) ms: f64,
    pub(crate) start_ns: Option<u64>,
}

impl Span {
    pub(crate) fn host_end_ns(&self) -> u64 {
        self.host_start_ns.saturating_add((self.wall_ms * 1e6) as u64)
    }

    /// On its own clock.
    pub(crate) fn end_ns(&self) -> Option<u64> {
        Some(self.start_ns?.saturating_add((self.ms * 1e6) as u64))
    }
}

/// `trace.chunk`.
#[derive(serde::Deserialize)]
pub(crate) struct EvidenceRow {
    #[serde(flatten)]
    pub(crate) evidence: Evidence,
    pub(crate) unsampled: Option<Unsampled>,
}

/// All that is recorded of an unsampled chunk.
#[derive(serde::Deserialize)]
pub(crate) struct Unsampled {
    pub(crate) host_start_ns: u64,
    pub(crate) wall_ms: f64,
    pub(crate) cuda_ms: Option<f64>,
    pub(crate) cuda_start_ns: Option<u64>,
    #[serde(default)]
    pub(crate) failed: bool,
    #[serde(flatten)]
    pub(crate) batch: Batch,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Batch {
    pub(crate) members: Vec<Member>,
    pub(crate) decode_tokens: u64,
    pub(crate) decode_context_tokens: u64,
    pub(crate) pt_capture: Option<Capture>,
    /// The `pt_time` of a flat row, which always has a batch.
    #[serde(skip)]
    pub(crate) unix_ns: Option<u64>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    pub(crate) request: String,
    pub(crate) chunk: String,
    pub(crate) prefix_tokens: u64,
    pub(crate) new_tokens: u64,
}

/// What names a chunk on every rank.
pub(crate) fn identity(members: &[Member]) -> String {
    let id = |member: &Member| match &*member.chunk {
        "" => format!("{}:{}:{}", member.request, member.prefix_tokens, member.new_tokens),
        chunk => chunk.into(),
    };
    members.iter().map(id).collect::<Vec<_>>().join(" ")
}
