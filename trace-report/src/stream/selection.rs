//! Decides whether a filter keeps a row, from that row and those before it in its recording.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use trace_runtime::__private::schema::key;

use super::output::Stamp;
use crate::error::ReadError;
use crate::model::control::{DEFAULT_RUN, Identity, Open};
use crate::model::filter::{Filter, Followed};
use crate::model::names::{Name, Names};
use crate::model::time::{Window, timestamp};
use crate::row::{Batch, Body, Row, json};
use crate::runs::catalog::{self, Catalog};
use crate::runs::choice;
use crate::runs::launch::launches;
use crate::source::Source;

/// A span's row comes within this many chunks of its own, even from a GPU that is far behind.
const REMEMBERED_CHUNKS: usize = 1024;

pub(super) enum WantedRun {
    All,
    Named(String),
    /// The processes of one launch.
    Launch(HashSet<Identity>),
}

impl WantedRun {
    pub(super) fn find(
        source: &dyn Source,
        paths: &[PathBuf],
        wanted: &str,
        window: Window,
    ) -> Result<Self, ReadError> {
        let mut processes = Catalog::new(source, paths)?.ranks_and_front_ends()?;
        if processes.iter().any(|process| process.open.run() == wanted) {
            return Ok(Self::Named(wanted.into()));
        }
        processes.retain(|process| !process.segments.is_empty());
        processes.sort_by_key(|process| process.open.is_front_end);
        let lives = catalog::lives(&processes);
        let (ranks, front_ends) = lives.split_at(lives.partition_point(|life| !life.open.is_front_end));
        let launches = launches(ranks);
        let candidates = choice::in_window(&launches, window)?;
        let launch = &launches[choice::choose_among(&launches, &candidates, Some(wanted))?];
        let its_front_ends = front_ends.iter().filter(|life| {
            life.open.run() == launch.name()
                && life.start_ns <= launch.end_ns()
                && launch.first().start_ns <= life.end_ns()
        });
        Ok(Self::Launch(launch.lives().chain(its_front_ends).map(|life| life.open.identity()).collect()))
    }

    fn has(&self, open: &Open) -> bool {
        match self {
            Self::All => true,
            Self::Named(name) => open.run() == name,
            Self::Launch(processes) => processes.contains(&open.identity()),
        }
    }
}

/// Matches each phase of a block against the filter once.
pub(super) struct Phases<'a> {
    names: &'a Mutex<Names>,
    verdicts: HashMap<Name, bool>,
}

impl<'a> Phases<'a> {
    pub(super) fn new(names: &'a Mutex<Names>) -> Self {
        Self { names, verdicts: HashMap::default() }
    }

    fn keeps(&mut self, row: &Row, line: &[u8], filter: &Filter) -> bool {
        let name = match &row.body {
            _ if filter.phases.is_empty() => return true,
            Body::Span(span, _) => span.key.phase(),
            Body::Note(name, _) => *name,
            _ => {
                let row = json::object(line).unwrap_or_default();
                return row
                    .get(key::PHASE)
                    .and_then(Value::as_str)
                    .is_some_and(|phase| filter.keeps_phase(phase));
            }
        };
        let judge = || filter.keeps_phase(&self.names.lock().unwrap_or_else(PoisonError::into_inner)[name]);
        *self.verdicts.entry(name).or_insert_with(judge)
    }
}

#[derive(Clone, Copy)]
struct Chunk {
    begin_ns: u64,
    is_selected: bool,
}

/// What is remembered of one recording.
pub(super) struct Selector {
    /// Whether its run and rank are.
    pub(super) is_wanted: bool,
    /// Those that have been met.
    pub(super) segments: BTreeSet<u64>,
    pub(super) last_file: Option<PathBuf>,
    /// Whether a chunk, a span or a request has been met.
    pub(super) has_work: bool,
    /// Its `run` and `pt_recording`, as JSON. Flat rows have neither.
    names: Option<[String; 2]>,
    unix_offset_ns: Option<u64>,
    followed: Option<Followed>,
    warmup_left: u64,
    chunks: BTreeMap<u64, Chunk>,
}

impl Selector {
    pub(super) fn new(open: &Open, filter: &Filter, run: &WantedRun) -> Self {
        let flat = Self::of_flat_rows(open.written_rank(), filter);
        let process = open.written_rank().map_or("requests".into(), |rank| format!("r{rank}"));
        let host = open.host.as_deref().unwrap_or_default();
        let recording = format!("{host}/{process}-p{}-{:x}", open.pid.unwrap_or(0), open.unix_ns);
        Self {
            is_wanted: flat.is_wanted && run.has(open),
            names: Some([open.run(), &recording].map(|name| Value::from(name).to_string())),
            unix_offset_ns: (open.unix_ns > 0).then(|| open.unix_ns.wrapping_sub(open.host_start_ns)),
            followed: filter.followed(open.run()),
            // If the first segments have expired, the first chunks here are not the rank's first.
            warmup_left: if open.segment == 0 { filter.skip_warmup } else { 0 },
            ..flat
        }
    }

    pub(super) fn of_flat_rows(rank: Option<u32>, filter: &Filter) -> Self {
        Self {
            is_wanted: rank.map_or(filter.ranks.is_empty(), |rank| filter.keeps_rank(rank)),
            segments: BTreeSet::new(),
            last_file: None,
            has_work: false,
            names: None,
            unix_offset_ns: None,
            followed: filter.followed(DEFAULT_RUN),
            warmup_left: 0,
            chunks: BTreeMap::new(),
        }
    }

    /// What to add to the row, if it is kept.
    pub(super) fn select(
        &mut self,
        row: &Row,
        line: &[u8],
        filter: &Filter,
        phases: &mut Phases<'_>,
    ) -> Option<Stamp<'_>> {
        if !self.is_wanted {
            return None;
        }
        self.has_work |= matches!(row.body, Body::Begin { .. } | Body::Span(..) | Body::Request(_));
        let (host_ns, is_selected) = self.judge(row, filter);
        let is_kept = matches!(row.body, Body::Gap(_)) || (is_selected && phases.keeps(row, line, filter));
        is_kept.then(|| Stamp { names: self.names.as_ref(), unix_ns: self.unix_ns(host_ns) })
    }

    /// The row's time on its host's clock, or 0, and whether all filters but the phase's keep it.
    fn judge(&mut self, row: &Row, filter: &Filter) -> (u64, bool) {
        let own_ns = row.body.host_start_ns();
        let batch = row.batch.as_deref();
        match (&row.body, row.step) {
            (Body::Begin { .. }, Some(step)) => (own_ns, self.begin_chunk(step, own_ns, batch, filter)),
            (Body::Evidence(evidence), Some(step)) if let Some(chunk) = &evidence.unsampled => {
                (chunk.host_start_ns, self.begin_chunk(step, chunk.host_start_ns, Some(&chunk.batch), filter))
            }
            (Body::Span(..) | Body::Note(..) | Body::End { .. } | Body::Evidence(_), Some(step)) => {
                match self.chunks.get(&step) {
                    // A note has no time of its own.
                    Some(chunk) if own_ns == 0 && !matches!(row.body, Body::End { .. }) => {
                        (chunk.begin_ns, chunk.is_selected)
                    }
                    Some(chunk) => (own_ns, chunk.is_selected),
                    None => (own_ns, keeps_step(step, filter) && self.keeps_work(own_ns, batch, filter)),
                }
            }
            (Body::Span(..) | Body::Note(..) | Body::Begin { .. } | Body::End { .. }, None) => {
                (own_ns, filter.steps.is_empty() && self.keeps_work(own_ns, batch, filter))
            }
            (Body::Request(request), _) => {
                let is_followed = self.followed.as_ref().is_none_or(|followed| followed.is_in(request));
                let is_in_window = is_in(filter.window, self.unix_ns(request.host_start_ns));
                (request.host_start_ns, filter.steps.is_empty() && is_followed && is_in_window)
            }
            (Body::Open(open), _) => (open.host_start_ns, filter.keeps_spans_outside_chunks()),
            _ => (0, filter.keeps_spans_outside_chunks()),
        }
    }

    fn begin_chunk(&mut self, step: u64, begin_ns: u64, batch: Option<&Batch>, filter: &Filter) -> bool {
        // A later segment repeats the `chunk.begin` of an open chunk.
        if self.chunks.get(&step).is_some_and(|chunk| chunk.begin_ns == begin_ns) {
            return false;
        }
        let is_warmup = self.warmup_left > 0;
        self.warmup_left = self.warmup_left.saturating_sub(1);
        let is_selected = !is_warmup && keeps_step(step, filter) && self.keeps_work(begin_ns, batch, filter);
        self.chunks.insert(step, Chunk { begin_ns, is_selected });
        if self.chunks.len() > REMEMBERED_CHUNKS {
            self.chunks.pop_first();
        }
        is_selected
    }

    fn keeps_work(&self, host_ns: u64, batch: Option<&Batch>, filter: &Filter) -> bool {
        let mut members = batch.into_iter().flat_map(|batch| &batch.members);
        self.followed.as_ref().is_none_or(|followed| members.any(|member| followed.is(&member.request)))
            && is_in(filter.window, self.unix_ns(host_ns).or(batch.and_then(|batch| batch.unix_ns)))
    }

    fn unix_ns(&self, host_ns: u64) -> Option<u64> {
        Some(host_ns.wrapping_add(self.unix_offset_ns?)).filter(|_| host_ns > 0)
    }
}

fn keeps_step(step: u64, filter: &Filter) -> bool {
    step >= filter.skip_warmup && filter.keeps_step(step)
}

fn is_in(window: Window, unix_ns: Option<u64>) -> bool {
    window.contains(unix_ns.and_then(timestamp))
}
