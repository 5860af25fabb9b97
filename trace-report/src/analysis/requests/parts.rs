//! Divides a request's time into parts. Every moment from its arrival to its first token is in exactly one, so
//! they add up to the whole.

use std::ops::Range;

use serde::Serialize;
use trace_runtime::RequestEvent::{
    self, Aborted, Arrived, FirstToken, Preempted, Queued, Scheduled, WaitingForKv,
};

use super::life::{Life, Lives, Piece};
use super::milliseconds;
use super::timeline::Timeline;

/// What a request can be doing before its first token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The front end parses and tokenizes it.
    FrontEnd,
    /// It waits for its first chunk, or for the first after a preemption.
    Queue,
    /// It waits for its KV cache to be transferred.
    KvWait,
    /// A chunk runs that it is in.
    Compute,
    /// It has had a chunk, and waits for its next.
    BetweenChunks,
    /// Its last chunk has ended, and its first token has not reached the front end.
    Sampling,
}

impl Part {
    /// In their usual order.
    pub const ALL: [Self; 6] =
        [Self::FrontEnd, Self::Queue, Self::KvWait, Self::Compute, Self::BetweenChunks, Self::Sampling];
}

/// The time in each [`Part`]. One that was not recorded is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Parts {
    pub frontend_ms: Option<f64>,
    pub queue_ms: Option<f64>,
    pub kv_wait_ms: Option<f64>,
    pub compute_ms: Option<f64>,
    pub between_chunks_ms: Option<f64>,
    pub sampling_ms: Option<f64>,
}

impl Parts {
    pub(super) fn from_fn(ms: impl FnMut(Part) -> Option<f64>) -> Self {
        let [frontend_ms, queue_ms, kv_wait_ms, compute_ms, between_chunks_ms, sampling_ms] =
            Part::ALL.map(ms);
        Self { frontend_ms, queue_ms, kv_wait_ms, compute_ms, between_chunks_ms, sampling_ms }
    }

    /// The time in one part.
    pub fn get(&self, part: Part) -> Option<f64> {
        match part {
            Part::FrontEnd => self.frontend_ms,
            Part::Queue => self.queue_ms,
            Part::KvWait => self.kv_wait_ms,
            Part::Compute => self.compute_ms,
            Part::BetweenChunks => self.between_chunks_ms,
            Part::Sampling => self.sampling_ms,
        }
    }

    /// The parts that were recorded.
    pub fn recorded(&self) -> impl Iterator<Item = (Part, f64)> {
        Part::ALL.into_iter().filter_map(|part| Some((part, self.get(part)?)))
    }
}

/// An unbroken time in one part.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stretch {
    /// The part.
    pub part: Part,
    /// When, on a clock that all the requests of a run share.
    pub ns: Range<u64>,
}

pub(super) struct Division {
    /// Where the time that is divided ends.
    pub(super) end_ns: u64,
    /// Whether each of its chunks until then was recorded.
    pub(super) has_all_chunks: bool,
    pub(super) elapsed_ms: Option<f64>,
    pub(super) parts: Parts,
    pub(super) stretches: Vec<Stretch>,
}

impl Division {
    /// For a life in which no row or chunk can be given to one request.
    pub(super) fn unknown() -> Self {
        Self {
            end_ns: 0,
            has_all_chunks: false,
            elapsed_ms: None,
            parts: Parts::default(),
            stretches: Vec::new(),
        }
    }

    pub(super) fn new(life: &Life<'_>, lives: &Lives<'_>, timeline: &Timeline<'_>) -> Self {
        let has = |event| life.time_of(event).is_some();
        let stated_end_ns = stated_end_ns(life, lives, timeline);
        // With no end, the time until its last chunk is all that can be divided.
        let last_chunk_ns = life.pieces.iter().map(|piece| piece.end_ns.unwrap_or(piece.start_ns)).max();
        let first_wait_ns = life.time_of(Queued).or(life.time_of(WaitingForKv));
        let end_ns = stated_end_ns.or(last_chunk_ns).or(first_wait_ns).unwrap_or(life.start_ns());
        let end_ns = life.end().map_or(end_ns, |(ended_ns, _)| end_ns.min(ended_ns));
        let pieces = life.pieces_until(end_ns);
        let has_end = stated_end_ns.is_some() || !pieces.is_empty();
        let has_all_chunks = has_end && has_all_chunks(life, lives, timeline, end_ns);

        let never_left_front_end = has(Arrived)
            && life.events.iter().all(|(_, event)| matches!(event, Arrived | Aborted))
            && has(Aborted);
        let knows_queue_start =
            first_wait_ns.is_some() || (never_left_front_end && pieces.is_empty() && lives.records(Queued));
        // Without its first token, a prefill cannot be told from a later one that followed some decoding.
        let repeats_tokens = pieces.windows(2).any(|pair| pair[1].prefix_tokens < pair[0].end_tokens());
        let is_one_prefill = stated_end_ns.is_some() || !(repeats_tokens || has(Preempted));
        // After its last chunk it waits for another or for its token, which only the prompt's length can tell.
        let waits_after_last_chunk =
            !has(FirstToken) && last_chunk_ns.is_some_and(|last_ns| last_ns < end_ns);
        let is_prefilled =
            if waits_after_last_chunk { life.is_prefilled_by(end_ns) } else { Some(has(FirstToken)) };
        let is_recorded = |part| match part {
            Part::FrontEnd => has(Arrived) && knows_queue_start,
            Part::Queue => {
                knows_queue_start && is_one_prefill && (has_all_chunks || (has_end && has(Scheduled)))
            }
            Part::KvWait => knows_queue_start && has_end,
            Part::Compute => has_all_chunks && is_one_prefill,
            Part::BetweenChunks => has_all_chunks && is_one_prefill && is_prefilled.is_some(),
            Part::Sampling => has_all_chunks && is_prefilled == Some(true),
        };
        let mut stretches =
            Walk::new(life, pieces, has_all_chunks, is_prefilled == Some(true)).stretches(end_ns);
        stretches.retain(|stretch| is_recorded(stretch.part));
        let time_in = |part| {
            let own = stretches.iter().filter(|stretch| stretch.part == part);
            milliseconds(own.map(|stretch| stretch.ns.end - stretch.ns.start).sum())
        };
        let elapsed_ns =
            stated_end_ns.zip(life.time_of(Arrived)).map(|(end, start)| end.saturating_sub(start));
        Self {
            end_ns,
            has_all_chunks,
            elapsed_ms: elapsed_ns.map(milliseconds),
            parts: Parts::from_fn(|part| is_recorded(part).then(|| time_in(part))),
            stretches,
        }
    }
}

/// When its wait for a first token ended, or until when it is known to have gone on.
fn stated_end_ns(life: &Life<'_>, lives: &Lives<'_>, timeline: &Timeline<'_>) -> Option<u64> {
    let end = life.end();
    let first_token_ns =
        life.time_of(FirstToken).filter(|&at_ns| end.is_none_or(|(end_ns, _)| at_ns <= end_ns));
    // An engine that records no first token may have been decoding since its prefill.
    let had_no_token = |at_ns: &u64| {
        lives.records(FirstToken)
            || (!timeline.leaves_out_chunks && life.is_prefilled_by(*at_ns) == Some(false))
    };
    match end {
        _ if first_token_ns.is_some() => first_token_ns,
        Some((at_ns, Aborted)) => Some(at_ns).filter(had_no_token),
        None if life.time_of(Queued).is_some() && !lives.has_lost_rows => {
            let front_end = life.front_end?;
            let watched_until_ns = timeline.place(front_end, front_end.last_alive_ns);
            // If it ran on after its front end's rows stop, nothing says when its token came.
            let is_watched =
                life.pieces.iter().all(|piece| piece.end_ns.unwrap_or(piece.start_ns) <= watched_until_ns);
            Some(watched_until_ns).filter(|at_ns| is_watched && had_no_token(at_ns))
        }
        _ => None,
    }
}

fn has_all_chunks(life: &Life<'_>, lives: &Lives<'_>, timeline: &Timeline<'_>, end_ns: u64) -> bool {
    let pieces = life.pieces_until(end_ns);
    let has = |event| life.time_of(event).is_some();
    let reached_tokens = pieces.iter().map(Piece::end_tokens).max();
    match reached_tokens {
        _ if pieces.iter().any(|piece| !timeline.batches[piece.batch].has_every_rank) => return false,
        // A first token takes a chunk, unless another server ran the prefill.
        None if has(FirstToken) && !has(WaitingForKv) => return false,
        None if !has(FirstToken) && !has(Scheduled) && lives.records(Scheduled) => return true,
        // A recipe may take a last chunk of one token for a decode.
        Some(reached) if has(FirstToken) && life.prompt_tokens == reached.checked_add(1) => return false,
        _ => {}
    }
    let from_ns = life.time_of(Queued).unwrap_or(life.start_ns());
    timeline.saw_all(life.replica(timeline), &(from_ns..end_ns)) || covers_prompt(life, pieces, end_ns)
}

/// Whether the pieces leave out none of its tokens, so that the chunks that are missing were other requests'.
fn covers_prompt(life: &Life<'_>, pieces: &[Piece], end_ns: u64) -> bool {
    let mut done_tokens = life.cached_tokens.unwrap_or(0);
    for piece in pieces {
        if piece.prefix_tokens != done_tokens {
            return false;
        }
        done_tokens = piece.end_tokens();
    }
    !pieces.is_empty()
        && life.prompt_tokens == Some(done_tokens)
        && life.time_of(Preempted).is_none_or(|at_ns| at_ns > end_ns)
}

#[derive(Clone, Copy)]
enum Mark {
    Event(RequestEvent),
    ChunkStart,
    ChunkEnd,
}

/// Goes through a request's events and chunks in order of time.
struct Walk {
    marks: Vec<(u64, Mark)>,
    has_all_chunks: bool,
    is_prefilled: bool,
    has_scheduled_rows: bool,
    /// What it is doing whenever no chunk of it runs.
    waiting: Part,
    /// Pipeline stages run several at once.
    running_chunks: usize,
    chunks_to_come: usize,
    is_preempted: bool,
}

impl Walk {
    fn new(life: &Life<'_>, pieces: &[Piece], has_all_chunks: bool, is_prefilled: bool) -> Self {
        let mut marks: Vec<_> =
            life.events.iter().map(|&(at_ns, event)| (at_ns, Mark::Event(event))).collect();
        for piece in pieces {
            marks.push((piece.start_ns, Mark::ChunkStart));
            marks.push((piece.end_ns.unwrap_or(piece.start_ns).max(piece.start_ns), Mark::ChunkEnd));
        }
        marks.sort_by_key(|(at_ns, _)| *at_ns);
        Self {
            marks,
            has_all_chunks,
            is_prefilled,
            has_scheduled_rows: life.time_of(Scheduled).is_some(),
            waiting: Part::FrontEnd,
            running_chunks: 0,
            chunks_to_come: pieces.len(),
            is_preempted: false,
        }
    }

    fn stretches(mut self, end_ns: u64) -> Vec<Stretch> {
        let marks = std::mem::take(&mut self.marks);
        let mut stretches: Vec<Stretch> = Vec::new();
        for (index, &(at_ns, mark)) in marks.iter().enumerate() {
            self.pass(mark);
            let until_ns = marks.get(index + 1).map_or(end_ns, |(next_ns, _)| end_ns.min(*next_ns));
            let part = if self.running_chunks > 0 { Part::Compute } else { self.waiting };
            match stretches.last_mut() {
                _ if until_ns <= at_ns => {}
                Some(last) if last.part == part => last.ns.end = until_ns,
                _ => stretches.push(Stretch { part, ns: at_ns..until_ns }),
            }
        }
        stretches
    }

    fn pass(&mut self, mark: Mark) {
        let is_before_queue = matches!(self.waiting, Part::FrontEnd | Part::KvWait);
        match mark {
            Mark::Event(Queued) if is_before_queue => self.waiting = Part::Queue,
            Mark::Event(WaitingForKv) => self.waiting = Part::KvWait,
            Mark::Event(Preempted) => {
                self.is_preempted = true;
                self.waiting = Part::Queue;
            }
            Mark::Event(Scheduled) => {
                self.is_preempted = false;
                // A chunk may start long after it is scheduled, so that wait is still the queue's if it is known.
                if !self.has_all_chunks {
                    self.waiting = Part::BetweenChunks;
                } else if is_before_queue {
                    self.waiting = Part::Queue;
                }
            }
            Mark::Event(_) => {}
            Mark::ChunkStart => {
                self.running_chunks += 1;
                self.chunks_to_come -= 1;
                // A scheduler that works ahead can preempt a request before a chunk that it had already sent.
                self.is_preempted &= self.has_scheduled_rows;
                self.waiting = if self.is_preempted { Part::Queue } else { Part::BetweenChunks };
            }
            Mark::ChunkEnd => self.running_chunks -= 1,
        }
        let ends_prefill =
            matches!(mark, Mark::ChunkEnd | Mark::Event(Scheduled)) && self.chunks_to_come == 0;
        if ends_prefill && self.is_prefilled {
            self.waiting = Part::Sampling;
        }
    }
}
