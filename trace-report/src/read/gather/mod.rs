//! Builds one recording. A chunk's spans are held until all have come, since on a GPU they come in
//! any order.

mod ending;
mod own_rows;

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::aggregate::{Scratch, aggregate};
use super::detailed::Detailed;
use super::members::Members;
use super::weight;
use crate::model::control::Gap;
use crate::model::filter::{Filter, Followed};
use crate::model::{Chunk, Recording};
use crate::row::{Batch, Body, Row, Sizes, Span, identity};

/// A chunk whose spans are still coming.
#[derive(Default)]
struct Pending {
    /// Those that are selected.
    spans: Vec<Span>,
    seen: u64,
    lost: u64,
    /// How many its `chunk.end` says there are.
    expected: Option<u64>,
    has_total: bool,
}

impl Pending {
    fn has_all_spans(&self) -> bool {
        let is_counted = self.expected == Some(self.seen.saturating_add(self.lost));
        is_counted && (self.has_total || self.lost > 0)
    }
}

/// What the gatherers of all recordings share.
#[derive(Default)]
pub(super) struct Shared {
    scratch: Scratch,
    pub(super) members: Members,
    /// That of the chunks and request rows in memory, without the members.
    pub(super) weight: u64,
    /// Those that wait for the rest of their chunk, or are in none.
    pub(super) held_spans: u64,
}

pub(super) struct Gatherer<'a> {
    pub(super) recording: Recording,
    filter: &'a Filter,
    followed: Option<Followed>,
    segment: u64,
    last_segment: u64,
    /// Where each step's chunk is in the recording.
    index_of_step: HashMap<u64, usize>,
    /// By that index.
    pending: HashMap<usize, Pending>,
    /// The steps that are given to flat rows, by their members.
    flat_steps: HashMap<String, u64>,
    outside_chunks: Vec<Span>,
    detailed: Detailed,
    chunk_count: u64,
    /// From the first to the last of the chunks that it has given up.
    released_steps: Option<RangeInclusive<u64>>,
}

impl<'a> Gatherer<'a> {
    pub(super) fn new(recording: Recording, filter: &'a Filter) -> Self {
        Self {
            followed: filter.followed(&recording.run),
            recording,
            filter,
            segment: 0,
            last_segment: 0,
            index_of_step: HashMap::default(),
            pending: HashMap::default(),
            flat_steps: HashMap::default(),
            outside_chunks: Vec::new(),
            detailed: Detailed::default(),
            chunk_count: 0,
            released_steps: None,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, row: &Row, shared: &mut Shared) {
        let chunk = match row.body {
            // Its chunk may be in a segment that has expired, and is then no hole.
            Body::Span(Span { is_after_chunk: true, .. }, _) => self.known_chunk(row),
            Body::Span(..) | Body::Note(..) | Body::Begin { .. } | Body::End { .. } => {
                self.find_or_add_chunk(row, shared)
            }
            _ => self.known_chunk(row),
        };
        if let Body::Open(open) = &row.body {
            self.start_segment(open);
        }
        // Segments may come in any order, and only the very last row says how the recording ended.
        let is_last_so_far = self.segment == self.last_segment;
        if is_last_so_far {
            self.recording.idle = None;
        }
        match (&row.body, chunk) {
            (Body::Span(span, sizes), _) => self.add_span(chunk, span, sizes, shared),
            (Body::Note(phase, plan), _) => {
                self.recording.fired.insert(*phase);
                if let Some(plan) = plan
                    && self.is_selected(chunk, self.recording.last_host_ns)
                {
                    self.recording.plans.add(plan);
                }
            }
            (Body::Begin { .. }, Some(index)) => self.recording.chunks[index].has_begun = true,
            (Body::End { spans }, Some(index)) => {
                self.recording.chunks[index].has_ended = true;
                self.update_pending(index, shared, |pending| pending.expected = *spans);
            }
            (Body::Gap(gap), _) => self.add_gap(chunk, gap, shared),
            (Body::Close(close), _) => self.recording.close = Some((**close).clone()),
            (Body::Idle(idle), _) if is_last_so_far => self.recording.idle = Some((**idle).clone()),
            (Body::Busy(busy), _) => self.note_time(busy.pt_host_end_ns.unwrap_or(0)),
            (Body::Skip(skip), _) => {
                self.recording.skips.insert((skip.probe.clone(), skip.reason.clone()));
            }
            (Body::Pause { is_paused }, _) => {
                if let Some(step) = row.step {
                    self.recording.pauses.insert((step, *is_paused));
                }
            }
            (Body::Request(request), _) => self.add_request(request, shared),
            (Body::Engine(engine), _) if is_last_so_far => self.recording.engine = Some((**engine).clone()),
            (Body::Evidence(evidence), _) => self.add_evidence(chunk, row.step, evidence, shared),
            (Body::Card(card), _) => {
                self.recording.cards.insert(card.name.clone());
            }
            (Body::Begin { .. } | Body::End { .. } | Body::Open(_), _) => {}
            (Body::Idle(_) | Body::Engine(_) | Body::Other, _) => {}
        }
    }

    fn known_chunk(&self, row: &Row) -> Option<usize> {
        self.index_of_step.get(&row.step?).copied()
    }

    fn is_in_window(&self, host_ns: u64) -> bool {
        self.filter.window.is_all_time() || self.filter.window.contains(self.recording.time_of(host_ns))
    }

    /// Whether the filter keeps a row of this chunk, or one of this time that is in no chunk.
    fn is_selected(&self, chunk: Option<usize>, host_ns: u64) -> bool {
        match chunk {
            Some(index) => self.recording.chunks[index].is_selected,
            None => self.filter.keeps_spans_outside_chunks() && self.is_in_window(host_ns),
        }
    }

    fn note_time(&mut self, host_ns: u64) {
        self.recording.last_host_ns = self.recording.last_host_ns.max(host_ns);
    }

    fn add_gap(&mut self, chunk: Option<usize>, gap: &Gap, shared: &mut Shared) {
        let sum = self.recording.gaps.entry(gap.reason.clone()).or_default();
        sum.spans = sum.spans.saturating_add(gap.spans);
        sum.pt_notes = sum.pt_notes.saturating_add(gap.pt_notes);
        sum.pt_request_rows = sum.pt_request_rows.saturating_add(gap.pt_request_rows);
        if let Some(index) = chunk {
            self.recording.chunks[index].is_whole = false;
            let counted = if gap.pt_in_graph { 0 } else { gap.spans };
            self.update_pending(index, shared, |pending| pending.lost = pending.lost.saturating_add(counted));
        }
    }

    #[inline]
    fn add_span(&mut self, chunk: Option<usize>, span: &Span, sizes: &Sizes, shared: &mut Shared) {
        let is_selected = self.is_selected(chunk, span.host_start_ns);
        self.note_time(span.host_start_ns);
        let recording = &mut self.recording;
        recording.span_count += 1;
        if let Some(index) = chunk.filter(|_| span.key.is_chunk_total()) {
            let chunk = &mut recording.chunks[index];
            chunk.wall_ms = span.wall_ms as f32;
            if let Some(start_ns) = span.start_ns {
                chunk.running_ns = start_ns..start_ns.saturating_add((span.ms * 1e6).round() as u64);
            }
        }
        if chunk.is_none() && !span.is_after_chunk {
            let wall_ns = span.host_end_ns() - span.host_start_ns;
            recording.longest_loose_span_ns = recording.longest_loose_span_ns.max(wall_ns);
        }
        if recording.open.is_none() {
            recording.events.extend(span.event);
        }
        if is_selected {
            for &(field, size) in sizes {
                let stats = recording.size_stats.entry((span.key, field)).or_default();
                stats.sum += size;
                stats.ms += span.ms;
            }
        } else {
            // A selected span's phase is found among the recording's stats.
            recording.fired.insert(span.key.phase());
        }
        shared.held_spans += u64::from(is_selected);
        let add = |pending: &mut Pending| {
            pending.seen += u64::from(!span.is_in_graph);
            pending.has_total |= span.key.is_chunk_total();
            if is_selected {
                pending.spans.push(*span);
            }
        };
        let was_pending = match chunk {
            Some(index) if !span.is_after_chunk => self.update_pending(index, shared, add),
            _ => false,
        };
        // This includes a span that another thread started after its chunk had been counted.
        if !was_pending && is_selected {
            self.outside_chunks.push(*span);
        }
    }

    /// Changes a pending chunk, and aggregates it if nothing more is to come. False if it was not pending.
    #[inline]
    fn update_pending(
        &mut self,
        index: usize,
        shared: &mut Shared,
        change: impl FnOnce(&mut Pending),
    ) -> bool {
        let Some(pending) = self.pending.get_mut(&index) else { return false };
        change(pending);
        if pending.has_all_spans() && self.recording.chunks[index].has_begun {
            self.aggregate_chunk(index, shared);
        }
        true
    }

    fn aggregate_chunk(&mut self, index: usize, shared: &mut Shared) {
        let Some(mut pending) = self.pending.remove(&index) else { return };
        let sample = self.recording.open.as_ref().and_then(|open| open.sample).unwrap_or(1.0);
        let chunk = &mut self.recording.chunks[index];
        let is_detailed = self.detailed.is_candidate(chunk, sample);
        chunk.awaits_rows = !pending.has_all_spans();
        chunk.is_whole &= pending.expected.is_none_or(|expected| expected <= pending.seen);
        aggregate(
            &mut pending.spans,
            &mut self.recording.phase_stats,
            chunk,
            is_detailed,
            &mut shared.scratch,
        );
        shared.held_spans -= pending.spans.len() as u64;
        shared.weight += weight::of_chunk(chunk);
    }

    /// The index of the row's chunk, if it is in one.
    #[inline]
    fn find_or_add_chunk(&mut self, row: &Row, shared: &mut Shared) -> Option<usize> {
        if let Some(unix_ns) = row.batch.as_ref().and_then(|batch| batch.unix_ns)
            && row.body.host_start_ns() > 0
        {
            self.recording.unix_offset_ns.get_or_insert(unix_ns.wrapping_sub(row.body.host_start_ns()));
        }
        let step = row.step.or_else(|| self.flat_step(row.batch.as_ref()?))?;
        let index = match self.index_of_step.get(&step) {
            Some(&index) => index,
            None if self.was_released(step) => return None,
            None => self.add_chunk(step, row.body.host_start_ns()),
        };
        if let Some(batch) = &row.batch
            && (matches!(row.body, Body::Begin { .. }) || !self.recording.chunks[index].has_prefill())
        {
            let mut chunk = std::mem::take(&mut self.recording.chunks[index]);
            self.describe(&mut chunk, batch, &mut shared.members);
            self.recording.chunks[index] = chunk;
        }
        Some(index)
    }

    fn flat_step(&mut self, batch: &Batch) -> Option<u64> {
        let identity = identity(&batch.members);
        if identity.is_empty() {
            return None;
        }
        let next = self.flat_steps.len() as u64;
        Some(*self.flat_steps.entry(identity).or_insert(next))
    }

    #[cold]
    fn add_chunk(&mut self, step: u64, begin_ns: u64) -> usize {
        let index = self.recording.chunks.len();
        self.recording.chunks.push(self.new_chunk(step, begin_ns));
        let is_in_window = self.is_in_window(begin_ns);
        self.recording.inventory.add_work(begin_ns, is_in_window);
        self.chunk_count += 1;
        self.index_of_step.insert(step, index);
        self.pending.insert(index, Pending::default());
        index
    }

    fn new_chunk(&self, step: u64, begin_ns: u64) -> Chunk {
        let filter = self.filter;
        // If rows have expired or were skipped, the first chunks here are not the rank's first.
        let has_all_earlier = self.segment == 0 && !self.recording.is_partly_read();
        let is_warmup = self.chunk_count < filter.skip_warmup && has_all_earlier;
        // On a GPU an unsampled chunk's row may come after later chunks have begun.
        let is_in_steps = !is_warmup && step >= filter.skip_warmup && filter.keeps_step(step);
        let is_in_window = filter.keeps_step(step) && self.is_in_window(begin_ns);
        let is_selected = is_in_steps && is_in_window && filter.request.is_none();
        Chunk { step, begin_ns, is_in_steps, is_in_window, is_selected, is_whole: true, ..Chunk::default() }
    }

    fn describe(&self, chunk: &mut Chunk, batch: &Batch, members: &mut Members) {
        members.describe(chunk, batch, self.followed.as_ref());
        if chunk.followed.is_some() {
            chunk.is_selected = chunk.is_in_steps && chunk.is_in_window;
        }
    }
}
