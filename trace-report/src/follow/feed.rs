//! One recording that is followed. Nearly all its lines are spans, which are passed over by their first bytes.

use std::collections::VecDeque;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use trace_runtime::__private::schema::{RowKind, key, phase};

use super::digest::{Digest, Line};
use super::phases::ChunkPhases;
use super::segments::{Position, Segments};
use super::{Files, Look, SECOND_NS};
use crate::model::control::Open;

/// How many chunks, or seconds of a front end's requests, can be found again for an incident.
const MAX_MARKS: usize = 512;

/// What a checkpoint holds of a recording.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Progress {
    /// Where the first line is that is still needed.
    pub(super) position: Position,
    /// It has ended, and all that it held has been given.
    pub(super) is_done: bool,
    /// It has ended, and the requests that it left unfinished have been given.
    pub(super) has_given_all: bool,
    /// Its process has ended, and how has been judged.
    pub(super) is_end_judged: bool,
    /// The time of its last row when it was found stalled, if it has been ever since.
    pub(super) stalled_ns: Option<u64>,
    /// An outlier up to this Unix time is in an incident already.
    pub(super) kept_until_ns: u64,
}

pub(super) struct Feed {
    pub(super) open: Open,
    pub(super) segments: Segments,
    pub(super) digest: Digest,
    pub(super) phases: ChunkPhases,
    pub(super) progress: Progress,
    /// When and where its latest chunks began.
    pub(super) marks: VecDeque<(u64, Position)>,
    /// Whether it is the lowest rank of its replica and stage.
    pub(super) is_lead: bool,
    /// The latest time in its rows. All these times are on its monotonic clock.
    pub(super) latest_ns: u64,
    /// Up to this time, the rows of every recording on its clock have been read.
    pub(super) settled_ns: u64,
    /// Chunks before this time are no waiting request's.
    pub(super) needed_from_ns: u64,
    pub(super) unjudged_chunks: usize,
    /// Whether this look found a chunk's total, or a sign that it idles.
    pub(super) has_moved: bool,
    pub(super) is_closed: bool,
    /// Whether the last look read all that there was.
    pub(super) is_at_end: bool,
    /// Since when no process has held its file.
    pub(super) released: Option<Instant>,
    /// Whether it is released, and its files have not changed for a while.
    pub(super) is_abandoned: bool,
}

/// All that is parsed of a kept line.
#[derive(Default, Deserialize)]
struct Keys {
    rank: Option<u32>,
    step: Option<u64>,
    host_start_ns: Option<u64>,
    pt_host_end_ns: Option<u64>,
    unsampled: Option<serde_json::Value>,
    request: Option<serde_json::Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Total,
    Other(RowKind),
}

/// `None` for a line that is no row.
fn kind_of(line: &[u8]) -> Option<Kind> {
    #[derive(Deserialize)]
    struct Named {
        phase: String,
    }
    let of = |name: &[u8]| {
        if name == phase::CHUNK_TOTAL.as_bytes() { Kind::Total } else { Kind::Other(RowKind::of(name)) }
    };
    match line.strip_prefix(br#"{"phase":""#) {
        Some(rest) if !rest.starts_with(b"chunk.") && !rest.starts_with(b"trace.") => {
            Some(Kind::Other(RowKind::Span))
        }
        Some(rest) => Some(of(&rest[..memchr::memchr(b'"', rest)?])),
        None => Some(of(serde_json::from_slice::<Named>(line).ok()?.phase.as_bytes())),
    }
}

impl Feed {
    pub(super) fn new(open: Open, progress: Progress) -> Self {
        let mut segments = Segments::default();
        segments.next = progress.position;
        Self {
            latest_ns: open.host_start_ns,
            open,
            segments,
            digest: Digest::default(),
            phases: ChunkPhases::default(),
            progress,
            marks: VecDeque::new(),
            is_lead: false,
            settled_ns: 0,
            needed_from_ns: 0,
            unjudged_chunks: 0,
            has_moved: false,
            is_closed: false,
            is_at_end: false,
            released: None,
            is_abandoned: false,
        }
    }

    pub(super) fn clock(&self) -> String {
        self.open.pt_boot.as_ref().or(self.open.host.as_ref()).cloned().unwrap_or_default()
    }

    pub(super) fn unix_ns(&self, host_ns: u64) -> u64 {
        host_ns.saturating_add(self.open.unix_ns).saturating_sub(self.open.host_start_ns)
    }

    pub(super) fn host_ns(&self, unix_ns: u64) -> u64 {
        unix_ns.saturating_add(self.open.host_start_ns).saturating_sub(self.open.unix_ns)
    }

    pub(super) fn latest_unix_ns(&self) -> u64 {
        self.unix_ns(self.latest_ns)
    }

    /// Whether no more rows can come, from it or for its requests.
    pub(super) fn is_over(&self) -> bool {
        self.is_at_end && (self.is_closed || self.is_abandoned) && self.latest_ns <= self.settled_ns
    }

    /// Whether it is over, and no request needs its rows.
    pub(super) fn is_spent(&self) -> bool {
        self.is_over() && self.needed_from_ns >= self.latest_ns && self.digest.requests.len() == 0
    }

    pub(super) fn progress(&self) -> Progress {
        let needed = self.digest.first_position().into_iter().chain(self.marks.front().map(|mark| mark.1));
        Progress { position: needed.min().unwrap_or(self.segments.next), ..self.progress.clone() }
    }

    /// Takes the next block of lines. False if there are no more for now.
    pub(super) fn read(
        &mut self,
        files: &dyn Files,
        block: &mut Vec<u8>,
        wants_phases: bool,
        look: &mut Look,
    ) -> bool {
        let has_more = self.segments.peek(files, block).unwrap_or_else(|error| {
            let path = self.segments.paths.values().next_back().cloned().unwrap_or_default();
            look.problems.push(format!("cannot follow {}: {error}", path.display()));
            false
        });
        look.missed_segments += std::mem::take(&mut self.segments.missed);
        self.is_at_end = !has_more;
        let wants_spans = wants_phases && self.is_lead;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', block) {
            let line = &block[start..=end];
            start = end + 1;
            let kind = kind_of(line);
            match kind {
                Some(Kind::Other(RowKind::Span)) if wants_spans => self.phases.add(line, None),
                Some(Kind::Other(RowKind::Span)) | None => {}
                // Somebody has joined several recordings in this file.
                Some(Kind::Other(RowKind::Open)) if self.segments.next.offset > 0 => {
                    self.segments.leave_segment();
                    return true;
                }
                Some(kind) => self.take(kind, line, wants_spans),
            }
            if !matches!(kind, Some(Kind::Other(RowKind::Idle | RowKind::Busy | RowKind::Close))) {
                self.digest.ending.clear();
            } else if start == block.len() && !has_more && !self.is_closed {
                // The recorder changes such a last row in place, so it is read again.
                break;
            }
            self.segments.next.offset += line.len() as u64;
        }
        if self.phases.is_full() {
            self.add_up_spans();
        }
        has_more
    }

    pub(super) fn add_up_spans(&mut self) {
        self.phases.add_up(&self.digest.open);
    }

    fn take(&mut self, kind: Kind, line: &[u8], wants_spans: bool) {
        let is_evidence = kind == Kind::Other(RowKind::Evidence);
        if is_evidence && memchr::memmem::find(line, key::bytes::UNSAMPLED).is_none() {
            return;
        }
        let keys: Keys = serde_json::from_slice(line).unwrap_or_default();
        let unsampled_ns = || keys.unsampled.as_ref().filter(|_| is_evidence)?[key::HOST_START_NS].as_u64();
        let ns = keys.host_start_ns.or(keys.pt_host_end_ns).or_else(unsampled_ns).unwrap_or(self.latest_ns);
        let is_later = ns > self.latest_ns;
        self.latest_ns = self.latest_ns.max(ns);
        let position = self.segments.next;
        let kept = |text: &[u8]| Line { ns, position, request: "".into(), text: text.into() };

        if wants_spans
            && matches!(
                kind,
                Kind::Total | Kind::Other(RowKind::ChunkBegin | RowKind::ChunkEnd | RowKind::Gap)
            )
        {
            self.phases.add(line, keys.step.filter(|_| kind == Kind::Other(RowKind::ChunkBegin)));
        }
        if kind == Kind::Total || is_evidence {
            self.note_movement(ns);
            self.unjudged_chunks += 1;
        }
        match kind {
            Kind::Other(RowKind::Request) => {
                let request = keys.request.as_ref().and_then(|hash| hash.as_str()).unwrap_or_default().into();
                self.digest.requests.push(Line { request, ..kept(line) });
                let is_new_second =
                    self.marks.back().is_none_or(|mark| ns.saturating_sub(mark.0) > SECOND_NS);
                if self.open.is_front_end && is_new_second {
                    self.mark(ns, position);
                }
            }
            Kind::Other(RowKind::ChunkBegin | RowKind::Evidence) => {
                self.digest.chunks.push(kept(line));
                self.mark(ns, position);
            }
            // Without its count of spans, a chunk that has only its total here reads as whole.
            Kind::Other(RowKind::ChunkEnd) if self.is_lead => {
                let row = serde_json::json!({key::PHASE: phase::CHUNK_END, key::RANK: keys.rank, key::STEP: keys.step});
                self.digest.chunks.push(kept(format!("{row}\n").as_bytes()));
            }
            Kind::Total | Kind::Other(RowKind::Gap | RowKind::Pause | RowKind::Resume) => {
                self.digest.chunks.push(kept(line));
            }
            Kind::Other(RowKind::Engine) => self.digest.engine = line.into(),
            Kind::Other(ending @ (RowKind::Idle | RowKind::Busy | RowKind::Close)) => {
                self.digest.ending = line.into();
                if ending == RowKind::Idle && is_later {
                    self.note_movement(ns);
                }
                self.is_closed |= ending == RowKind::Close;
            }
            Kind::Other(_) => {}
        }
    }

    /// After a restart, the rows from before a stall are read again.
    fn note_movement(&mut self, ns: u64) {
        self.has_moved = true;
        self.progress.stalled_ns.take_if(|stalled_ns| ns > *stalled_ns);
    }

    fn mark(&mut self, ns: u64, position: Position) {
        // A segment repeats the chunks that are open.
        if self.marks.back().is_some_and(|mark| ns <= mark.0) {
            return;
        }
        if self.marks.len() == MAX_MARKS {
            self.marks.pop_front();
        }
        self.marks.push_back((ns, position));
    }
}
