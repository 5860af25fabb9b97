//! Shows a trace that is too long for memory a portion at a time.
//!
//! While it is read, its chunks and request rows go to the `spool`. `periods` then divides the run by time. For chunks,
//! a portion is periods from all over the run, so that what is usual in it is usual in the whole. For requests, it is
//! periods that follow each other, with as much around them as their requests `reach`.

mod periods;
mod reach;
mod spool;

use std::ops::Range;

use super::members::Members;
use super::{detailed, weight};
use crate::error::ReadError;
use crate::memory::return_freed_memory;
use crate::model::control::RequestRow;
use crate::model::{Chunk, Recording, Trace};
use crate::progress::Meter;
use periods::{PERIODS_PER_PORTION, Periods};
use reach::Reach;
pub(crate) use spool::Spool;

/// The gap before a period's first chunk is known only with the chunks before it.
const CONTEXT_STEPS: u128 = 8;

pub(crate) struct Portions<'a> {
    /// Between visits it has no chunk or request row.
    trace: &'a mut Trace,
    spool: &'a mut Spool,
    /// `None` if all of it is in memory.
    periods: Option<(Periods, Reach)>,
}

impl<'a> Portions<'a> {
    pub(crate) fn new(trace: &'a mut Trace, spool: &'a mut Spool) -> Result<Self, ReadError> {
        if !spool.is_used() {
            return Ok(Self { trace, spool, periods: None });
        }
        unload(trace);
        return_freed_memory();
        let periods = Periods::new(trace, spool)?;
        let reach = Reach::new(trace, &periods, spool)?;
        Ok(Self { trace, spool, periods: Some((periods, reach)) })
    }

    /// Shows each chunk once, and some again as context. The first portion has selected chunks, if any has. Returns
    /// how many portions those are in.
    pub(crate) fn for_chunks(&mut self, mut visit: impl FnMut(&Trace)) -> Result<usize, ReadError> {
        let Some((periods, reach)) = &self.periods else {
            visit(self.trace);
            return Ok(1);
        };
        let (selected, others): (Vec<_>, Vec<_>) =
            (0..periods.len()).partition(|&period| periods.has_selected_chunk[period]);
        let count = selected.len().div_ceil(PERIODS_PER_PORTION);
        let dealt = (0..count).map(|first| selected[first..].iter().step_by(count).copied().collect());
        let portions: Vec<Vec<_>> = dealt.chain(others.chunks(PERIODS_PER_PORTION).map(Vec::from)).collect();
        let meter = Meter::start("judging chunks", || Some(portions.len() as u64));
        for (index, portion) in portions.iter().enumerate() {
            let own = runs_of(portion);
            let is_all_selected = count == 1 && index == 0;
            let around =
                if is_all_selected { own.iter().map(|own| reach.of(own)).collect() } else { own.clone() };
            load(self.trace, self.spool, periods, &around, &own)?;
            visit(self.trace);
            unload(self.trace);
            meter.advance(1);
        }
        Ok(count)
    }

    /// Shows each request that the filter may keep once, as one that starts in the trace's `own_ns`. Returns in how many
    /// portions.
    pub(crate) fn for_requests(
        &mut self,
        mut visit: impl FnMut(&Trace) -> Result<(), ReadError>,
    ) -> Result<usize, ReadError> {
        let Some((periods, reach)) = &self.periods else {
            visit(self.trace)?;
            return Ok(1);
        };
        let filter = &self.trace.filter;
        let may_have_kept = |&period: &usize| {
            let unix_ns = periods.unix_ns(&(period..period + 1));
            periods.has_selected_chunk[period]
                || (filter.steps.is_empty() && filter.window.overlaps(unix_ns.start, unix_ns.end))
        };
        let mut portions: Vec<Range<usize>> = Vec::new();
        for period in (0..periods.len()).filter(may_have_kept) {
            // Where requests reach far, short portions would mostly load the same again.
            let has_room = |own: &Range<usize>| {
                own.len() < PERIODS_PER_PORTION / 2 || 2 * own.len() < reach.of(own).len()
            };
            match portions.last_mut() {
                Some(own) if own.end == period && has_room(own) => own.end += 1,
                _ => portions.push(period..period + 1),
            }
        }
        let meter = Meter::start("explaining requests", || Some(portions.len() as u64));
        for (index, own) in portions.iter().enumerate() {
            let around = [reach.of(own)];
            load(self.trace, self.spool, periods, &around, &around)?;
            // A request in a chosen step may have arrived in any period before.
            let start = index.checked_sub(1).map_or(0, |earlier| portions[earlier].end);
            let end = if index + 1 == portions.len() { periods.len() } else { own.end };
            self.trace.own_ns = periods.unix_ns(&(start..end));
            visit(self.trace)?;
            unload(self.trace);
            meter.advance(1);
        }
        Ok(portions.len())
    }
}

/// The periods as ranges of neighbours.
fn runs_of(periods: &[usize]) -> Vec<Range<usize>> {
    periods.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect()
}

/// Brings back what is in the periods of `around`. Chunks outside those of `own` are only context.
fn load(
    trace: &mut Trace,
    spool: &mut Spool,
    periods: &Periods,
    around: &[Range<usize>],
    own: &[Range<usize>],
) -> Result<(), ReadError> {
    let is_loaded = |period: &usize| around.iter().any(|range| range.contains(period));
    let weight: u64 = (0..periods.len()).filter(is_loaded).map(|period| periods.weights[period]).sum();
    // The memory of the portion before is still there to be used again.
    trace.reservation.set(weight.saturating_sub(weight::PORTION / 2))?;

    let mut members = Members::default();
    for (rank, recording) in trace.recordings.iter_mut().enumerate() {
        let steps =
            |ranges: &[Range<usize>]| Vec::from_iter(ranges.iter().map(|range| periods.steps(rank, range)));
        let mut loaded = steps(around);
        loaded.iter_mut().for_each(|steps| steps.start = steps.start.saturating_sub(CONTEXT_STEPS));
        load_chunks(recording, spool, &loaded, &steps(own), &mut members)?;
    }
    let times: Vec<_> = around.iter().map(|range| periods.unix_ns(range)).collect();
    for recording in trace.recordings.iter_mut().chain(&mut trace.front_ends) {
        for page in &recording.inventory.request_pages {
            if times.iter().any(|time| time.start <= *page.unix_ns.end() && *page.unix_ns.start() < time.end)
            {
                recording.requests.extend(spool.get::<RequestRow>(page)?);
            }
        }
    }
    Ok(())
}

fn load_chunks(
    recording: &mut Recording,
    spool: &mut Spool,
    loaded: &[Range<u128>],
    own: &[Range<u128>],
    members: &mut Members,
) -> Result<(), ReadError> {
    let has = |ranges: &[Range<u128>], first: u64, last: u64| {
        ranges.iter().any(|range| range.start <= last.into() && u128::from(first) < range.end)
    };
    for page in &recording.inventory.chunk_pages {
        if !has(loaded, *page.steps.start(), *page.steps.end()) {
            continue;
        }
        for mut chunk in
            spool.get::<Chunk>(page)?.into_iter().filter(|chunk| has(loaded, chunk.step, chunk.step))
        {
            members.share(&mut chunk);
            if !has(own, chunk.step, chunk.step) {
                chunk.make_context();
            }
            if chunk.is_unsampled { &mut recording.unsampled } else { &mut recording.chunks }.push(chunk);
        }
    }
    for chunks in [&mut recording.chunks, &mut recording.unsampled] {
        chunks.shrink_to_fit();
        chunks.sort_unstable_by_key(|chunk| chunk.step);
    }
    detailed::choose(&mut recording.chunks);
    Ok(())
}

fn unload(trace: &mut Trace) {
    for recording in trace.recordings.iter_mut().chain(&mut trace.front_ends) {
        recording.chunks = Vec::new();
        recording.unsampled = Vec::new();
        recording.requests = Vec::new();
    }
}
