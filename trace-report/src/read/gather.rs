//! Builds one recording. A chunk's spans are held until all have come, since on a GPU they come in
//! any order.

use foldhash::HashMap;

use super::aggregate::{self, Scratch};
use crate::model::filter::Filter;
use crate::model::{Chunk, Recording, Shape};
use crate::row::{Batch, Body, Row, Sizes, Span, identity};

#[derive(Default)]
struct Pending {
    spans: Vec<Span>,
    seen: u64,
    lost: u64,
    expected: Option<u64>,
    has_total: bool,
    is_warmup: bool,
}

pub(super) struct Gatherer<'a> {
    pub(super) recording: Recording,
    filter: &'a Filter,
    request_names: Option<[String; 2]>,
    segment: u64,
    last_segment: u64,
    /// Where each step's chunk is in the recording.
    places: HashMap<u64, usize>,
    pending: HashMap<usize, Pending>,
    /// The steps that are given to flat rows, by their members.
    flat_steps: HashMap<String, u64>,
    outside_chunks: Vec<Span>,
}

impl<'a> Gatherer<'a> {
    pub(super) fn new(recording: Recording, filter: &'a Filter) -> Self {
        let (request_names, (places, pending, flat_steps, outside_chunks)) =
            (filter.request_names(&recording.run), Default::default());
        Self {
            recording,
            filter,
            request_names,
            segment: 0,
            last_segment: 0,
            places,
            pending,
            flat_steps,
            outside_chunks,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, row: &Row, scratch: &mut Scratch) {
        let is_in_chunk =
            matches!(row.body, Body::Span(..) | Body::Note(..) | Body::Begin | Body::End { .. });
        let place = if is_in_chunk {
            self.place_of(row)
        } else {
            row.step.and_then(|step| self.places.get(&step).copied())
        };
        let recording = &mut self.recording;
        let is_selected = place
            .map_or(self.filter.keeps_spans_outside_chunks(), |place| recording.chunks[place].is_selected);
        if let Body::Open(open) = &row.body {
            self.segment = open.segment;
            self.last_segment = self.last_segment.max(open.segment);
        }
        // Segments may come in any order, and only the very last row says how the recording ended.
        let is_last_so_far = self.segment == self.last_segment;
        if is_last_so_far {
            recording.idle = None;
        }
        match &row.body {
            Body::Span(span, sizes) => self.add_span(place, is_selected, span, sizes, scratch),
            Body::Note(phase, plan) => {
                recording.fired.insert(*phase);
                plan.as_ref().filter(|_| is_selected).inspect(|plan| recording.plans.add(plan));
            }
            Body::Begin => place.into_iter().for_each(|place| recording.chunks[place].has_begun = true),
            Body::End { spans } => {
                place.into_iter().for_each(|place| recording.chunks[place].has_ended = true);
                self.update(place, scratch, |pending| pending.expected = *spans);
            }
            Body::Gap(gap) => {
                let sum = recording.gaps.entry(gap.reason.clone()).or_default();
                (sum.spans, sum.pt_notes) =
                    (sum.spans.saturating_add(gap.spans), sum.pt_notes.saturating_add(gap.pt_notes));
                place.into_iter().for_each(|place| recording.chunks[place].is_whole = false);
                self.update(place, scratch, |pending| pending.lost = pending.lost.saturating_add(gap.spans));
            }
            Body::Open(open) => {
                recording.lost_at_end = recording.lost_at_end.or(open.pt_lost_at_end);
                if recording.open.as_ref().is_none_or(|earliest| open.segment < earliest.segment) {
                    recording.open = Some((**open).clone());
                }
            }
            Body::Close(close) => recording.close = Some((**close).clone()),
            Body::Idle(idle) if is_last_so_far => recording.idle = Some((**idle).clone()),
            Body::Busy(busy) => {
                recording.last_host_ns = recording.last_host_ns.max(busy.pt_host_end_ns.unwrap_or(0))
            }
            Body::Skip(skip) => _ = recording.skips.insert((skip.probe.clone(), skip.reason.clone())),
            Body::Pause(is_paused) => recording.pauses.extend(row.step.map(|step| (step, *is_paused))),
            Body::Idle(_) | Body::Other => {}
        }
    }

    #[inline]
    fn add_span(
        &mut self,
        place: Option<usize>,
        is_selected: bool,
        span: &Span,
        sizes: &Sizes,
        scratch: &mut Scratch,
    ) {
        let recording = &mut self.recording;
        recording.span_count += 1;
        recording.last_host_ns = recording.last_host_ns.max(span.host_start_ns);
        recording.events.extend(span.event.filter(|_| recording.open.is_none()));
        if is_selected {
            for &(field, size) in sizes {
                let amount = recording.size_stats.entry((span.key, field)).or_default();
                (amount.sum, amount.ms) = (amount.sum + size, amount.ms + span.ms);
            }
        } else {
            recording.fired.insert(span.key.phase());
        }
        let kept = is_selected.then_some(span);
        let is_pending = self.update(place, scratch, |pending| {
            pending.seen += 1;
            pending.has_total |= span.key.is_chunk_total();
            pending.spans.extend(kept);
        });
        // This includes a span that another thread started after its chunk had been counted.
        if !is_pending {
            self.outside_chunks.extend(kept);
        }
    }

    /// Changes a pending chunk, and settles it if nothing more is to come. False if there is none.
    #[inline]
    fn update(
        &mut self,
        place: Option<usize>,
        scratch: &mut Scratch,
        change: impl FnOnce(&mut Pending),
    ) -> bool {
        let Some((place, pending)) = place.and_then(|place| Some((place, self.pending.get_mut(&place)?)))
        else {
            return false;
        };
        change(pending);
        let is_counted = pending.expected == Some(pending.seen.saturating_add(pending.lost));
        if is_counted && (pending.has_total || pending.lost > 0) && self.recording.chunks[place].has_begun {
            self.aggregate(place, scratch);
        }
        true
    }

    fn aggregate(&mut self, place: usize, scratch: &mut Scratch) {
        let Some(mut pending) = self.pending.remove(&place) else { return };
        let Recording { chunks, phase_stats, .. } = &mut self.recording;
        let chunk = &mut chunks[place];
        chunk.is_whole &= pending.expected.is_none_or(|expected| expected <= pending.seen);
        aggregate::aggregate(&mut pending.spans, phase_stats, chunk, scratch);
    }

    #[inline]
    fn place_of(&mut self, row: &Row) -> Option<usize> {
        let step = row.step.or_else(|| {
            let (identity, next) = (identity(&row.batch.as_ref()?.members), self.flat_steps.len() as u64);
            (!identity.is_empty()).then(|| *self.flat_steps.entry(identity).or_insert(next))
        })?;
        let place = self.places.get(&step).copied().unwrap_or_else(|| self.add_chunk(step));
        if let Some(batch) = &row.batch
            && (matches!(row.body, Body::Begin) || self.recording.chunks[place].identity.is_empty())
        {
            self.describe(place, batch);
        }
        Some(place)
    }

    fn add_chunk(&mut self, step: u64) -> usize {
        let (chunks, filter) = (&mut self.recording.chunks, self.filter);
        let place = chunks.len();
        let is_warmup =
            (place as u64) < filter.skip_warmup && (self.segment == 0 || step < filter.skip_warmup);
        let is_selected = !is_warmup && filter.keeps_step(step) && filter.request.is_none();
        chunks.push(Chunk { step, is_selected, is_whole: true, ..Chunk::default() });
        self.places.insert(step, place);
        self.pending.insert(place, Pending { is_warmup, ..Pending::default() });
        place
    }

    fn describe(&mut self, place: usize, batch: &Batch) {
        let chunk = &mut self.recording.chunks[place];
        (chunk.identity, chunk.shape) = (identity(&batch.members).into(), Shape::default());
        chunk.shape.add_decodes(batch.decode_tokens as f64, batch.decode_context_tokens as f64);
        for member in &batch.members {
            chunk.shape.add_prefill(member.prefix_tokens, member.new_tokens as f64);
            if self.request_names.as_ref().is_some_and(|names| names.contains(&member.request)) {
                chunk.followed = Some((member.prefix_tokens, member.new_tokens));
                let is_warmup =
                    self.pending.get(&place).map_or(!chunk.is_selected, |pending| pending.is_warmup);
                chunk.is_selected = !is_warmup && self.filter.keeps_step(chunk.step);
            }
        }
    }

    pub(super) fn finish(mut self, scratch: &mut Scratch) -> Recording {
        (0..self.recording.chunks.len()).for_each(|place| self.aggregate(place, scratch));
        let mut recording = self.recording;
        aggregate::aggregate(
            &mut self.outside_chunks,
            &mut recording.phase_stats,
            &mut Chunk::default(),
            scratch,
        );
        recording.fired.extend(recording.phase_stats.keys().map(|(key, _)| key.phase()));
        recording.chunks.sort_by_key(|chunk| chunk.step);
        recording.events.sort_unstable();
        recording.events.dedup();
        // Some tracers of flat rows write no such rows at all.
        let is_flat = recording.open.is_none();
        let needs_begin = !is_flat || recording.chunks.iter().any(|chunk| chunk.has_begun);
        let needs_end = !is_flat || recording.chunks.iter().any(|chunk| chunk.has_ended);
        for chunk in &mut recording.chunks {
            (chunk.has_begun, chunk.has_ended) =
                (chunk.has_begun || !needs_begin, chunk.has_ended || !needs_end);
            chunk.is_whole &= chunk.has_begun && chunk.has_ended;
        }
        if is_flat {
            super::flat::mark_holed_chunks(&mut recording);
        }
        recording
    }
}
