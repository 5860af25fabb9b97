//! What the end of a rank's file says.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use trace_runtime::__private::schema::group;

use crate::model::control::Close;
use crate::model::names::{Interner, Names};
use crate::model::{Clock, PhaseKey};
use crate::row::{Body, parse};
use crate::source::{Blocks, PhaseDigest, Source, TailDigest, lines};
use crate::statistics::percentile;

/// How many bytes to read to learn how a process ended.
pub(crate) const FOR_ENDING: u64 = 32 << 10;
/// How many to read for its recent phases.
pub(crate) const FOR_PHASES: u64 = 1 << 20;

/// A phase in the last megabyte of a rank's file.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct RecentPhase {
    /// The phase's name.
    pub phase: String,
    /// The clock that measured it.
    pub clock: Clock,
    /// How many spans there are.
    pub count: usize,
    /// The median span.
    pub median_ms: f64,
}

#[derive(Default)]
pub(crate) struct Tail {
    pub(crate) close: Option<Close>,
    /// The last row, if it is `trace.idle`.
    pub(crate) idle: Option<Close>,
    /// The latest time in its other rows.
    pub(crate) last_row_ns: u64,
    pub(crate) phases: Vec<RecentPhase>,
    /// Whether it has a collective in a kind of group that joins replicas.
    pub(crate) meets_other_replicas: bool,
    /// The text of `close`, or else of `idle`.
    ending_row: String,
}

impl Tail {
    /// `bytes` is how many it was read from.
    pub(super) fn digest(&self, bytes: u64) -> TailDigest {
        let phase = |recent: &RecentPhase| PhaseDigest {
            phase: recent.phase.clone(),
            is_cuda: recent.clock == Clock::Cuda,
            count: recent.count,
            median_bits: recent.median_ms.to_bits(),
        };
        let has_ending = self.close.is_some() || self.idle.is_some();
        TailDigest {
            bytes,
            ending_row: if has_ending { self.ending_row.clone() } else { String::new() },
            last_row_ns: self.last_row_ns,
            phases: self.phases.iter().map(phase).collect(),
            meets_other_replicas: self.meets_other_replicas,
        }
    }

    fn from_digest(digest: TailDigest, rank: Option<u32>) -> Self {
        let recent = |phase: PhaseDigest| RecentPhase {
            phase: phase.phase,
            clock: if phase.is_cuda { Clock::Cuda } else { Clock::Host },
            count: phase.count,
            median_ms: f64::from_bits(phase.median_bits),
        };
        Self {
            last_row_ns: digest.last_row_ns,
            phases: digest.phases.into_iter().map(recent).collect(),
            meets_other_replicas: digest.meets_other_replicas,
            ..summarize(digest.ending_row.as_bytes(), rank).unwrap_or_default()
        }
    }
}

pub(crate) fn read(source: &dyn Source, file: &Path, rank: Option<u32>, bytes: u64) -> Tail {
    if let Some(digest) =
        source.digest(file).and_then(|digest| digest.tail).filter(|tail| tail.bytes >= bytes)
    {
        return Tail::from_digest(digest, rank);
    }
    let stored_tail = source.tail(file, bytes).unwrap_or_default();
    // A compressed file has no rows at its end, and must be read through.
    summarize(&stored_tail, rank)
        .or_else(|| summarize(&last_two_blocks(source, file), rank))
        .unwrap_or_default()
}

fn last_two_blocks(source: &dyn Source, file: &Path) -> Vec<u8> {
    let Ok(mut blocks) = Blocks::open(source, file) else { return Vec::new() };
    let mut recent = [Vec::new(), Vec::new()];
    let mut block = Vec::new();
    while blocks.next_into(&mut block) {
        recent.swap(0, 1);
        std::mem::swap(&mut recent[1], &mut block);
    }
    recent.concat()
}

/// `None` if the text has no row of that rank. Its first and last lines are usually cut, and are
/// passed over like any other bad line.
fn summarize(text: &[u8], rank: Option<u32>) -> Option<Tail> {
    let names = Mutex::<Names>::default();
    let mut interner = Interner::new(&names);
    let mut rows = lines(text)
        .filter_map(|line| Some((line, parse(line, &mut interner).ok()??)))
        .filter(|(_, row)| row.rank == rank)
        .peekable();
    rows.peek()?;
    let mut tail = Tail::default();
    let mut times = HashMap::<PhaseKey, Vec<f64>>::default();
    let mut groups = HashSet::default();
    for (line, row) in rows {
        tail.idle = None;
        if matches!(row.body, Body::Close(_)) || (matches!(row.body, Body::Idle(_)) && tail.close.is_none()) {
            tail.ending_row = String::from_utf8_lossy(line).into_owned();
        }
        match row.body {
            Body::Span(span, _) => {
                times.entry(span.key).or_default().push(span.ms);
                groups.extend(span.group);
                tail.last_row_ns = tail.last_row_ns.max(span.host_start_ns);
            }
            Body::Request(request) => tail.last_row_ns = tail.last_row_ns.max(request.host_start_ns),
            Body::Evidence(row) => {
                tail.last_row_ns = tail.last_row_ns.max(row.unsampled.map_or(0, |chunk| chunk.host_start_ns));
            }
            Body::Close(close) => tail.close = Some(*close),
            Body::Idle(idle) => tail.idle = Some(*idle),
            Body::Busy(busy) => tail.last_row_ns = tail.last_row_ns.max(busy.pt_host_end_ns.unwrap_or(0)),
            _ => {}
        }
    }
    let names = names.lock().unwrap_or_else(PoisonError::into_inner);
    tail.meets_other_replicas =
        groups.into_iter().any(|name| group::ACROSS_REPLICAS.contains(&group::kind(&names[name])));
    tail.phases.extend(times.into_iter().map(|(key, mut times)| RecentPhase {
        phase: names[key.phase()].into(),
        clock: key.clock(),
        count: times.len(),
        median_ms: percentile(&mut times, 0.5),
    }));
    let cost = |phase: &RecentPhase| phase.median_ms * phase.count as f64;
    tail.phases
        .sort_by(|a, b| a.clock.cmp(&b.clock).then(cost(b).total_cmp(&cost(a))).then(a.phase.cmp(&b.phase)));
    Some(tail)
}
