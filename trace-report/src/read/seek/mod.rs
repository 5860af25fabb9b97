//! Finds the parts of the files that a filter on steps or time needs.
//!
//! A recording's rows are nearly in order of step and time. `survey` groups the files by recording, and `series`
//! searches one recording's files for the window. Around that, a margin is read for the rows that are out of order.
//! `sufficiency` then checks whether the margin was wide enough. If not, the files are read again with a wider one.

mod marks;
mod requests;
mod series;
mod state_rows;
pub(super) mod sufficiency;
mod survey;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use super::pieces::Piece;
use crate::model::filter::Filter;
use crate::source::{Source, in_parallel};
use marks::Mark;
use series::{Goal, Series};

/// To save less than this, it is not worth giving up the checks that need all of a trace.
const MIN_SKIPPED_BYTES: u64 = 1 << 20;

/// After so many margins, each eight times the one before, all is read.
pub(super) const MAX_TRIES: usize = 4;

/// How much is read on each side of a window. The longest of the three holds.
#[derive(Clone, Copy)]
pub(super) struct Margin {
    chunks: u64,
    ns: u64,
    bytes: u64,
}

impl Margin {
    const FOR_CHUNKS: Self = Self { chunks: 16, ns: 1_000_000_000, bytes: 128 << 10 };
    const FOR_REQUESTS: Self = Self { ns: 15_000_000_000, ..Self::FOR_CHUNKS };

    fn widened(self) -> Self {
        let [chunks, ns, bytes] = [self.chunks, self.ns, self.bytes].map(|amount| amount.saturating_mul(8));
        Self { chunks, ns, bytes }
    }
}

/// The marks on each side of some rows that the filter keeps. `None` is the recording's own start or end.
#[derive(Clone, Copy)]
struct Core {
    before: Option<Mark>,
    after: Option<Mark>,
}

pub(super) struct Seeker<'a> {
    filter: &'a Filter,
    recordings: Vec<Series<'a>>,
    pub(super) margin: Margin,
}

impl<'a> Seeker<'a> {
    /// `None` if the files must be read whole.
    pub(super) fn new(source: &'a dyn Source, files: &'a [PathBuf], filter: &'a Filter) -> Option<Self> {
        if filter.steps.is_empty() && filter.window.is_all_time() {
            return None;
        }
        let recordings = survey::recordings(source, files)?;
        let has_requests = recordings.iter().any(Series::has_requests);
        let margin = if has_requests { Margin::FOR_REQUESTS } else { Margin::FOR_CHUNKS };
        Some(Self { filter, recordings, margin })
    }

    pub(super) fn widen(&mut self) {
        self.margin = self.margin.widened();
    }

    /// By index of the file. One that is not listed is read whole. `None` if all must be.
    pub(super) fn pieces(&mut self) -> Option<BTreeMap<usize, Vec<Piece>>> {
        let filter = self.filter;
        let margin = self.margin;
        let cores = in_parallel(&mut self.recordings, |series| cores(series, filter));
        // A request's rows are in other recordings than its chunks, and only the time connects them.
        let mut shared_times = Vec::new();
        if self.recordings.iter().any(Series::has_requests) {
            for (series, cores) in self.recordings.iter().zip(&cores) {
                shared_times.extend(cores.iter().map(|core| times_of(core, series, filter)));
            }
        }
        let shared_times = merged(shared_times, margin.ns);
        let is_searched = state_rows::whom_to_search(&self.recordings, filter);

        let each = self.recordings.iter_mut().zip(cores).zip(is_searched);
        let pieces = in_parallel(each, |((series, cores), is_searched)| {
            let mut wanted = ends_of(series, filter.skip_warmup);
            wanted.extend(cores.iter().map(|core| with_margin(core, series, filter, margin)));
            wanted.extend(shared_times.iter().map(|times| around(times, series, margin)));
            series.pieces(&merged(wanted, series::TOLERANCE), is_searched)
        });
        let pieces: BTreeMap<_, _> =
            pieces.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
        let skipped: u64 = pieces.values().flatten().map(Piece::skipped_bytes).sum();
        let is_in_order = self.recordings.iter().all(Series::is_one_recording);
        (is_in_order && skipped >= MIN_SKIPPED_BYTES).then_some(pieces)
    }
}

/// One for each range of steps, unless the recording has nothing in it.
fn cores(series: &mut Series<'_>, filter: &Filter) -> Vec<Core> {
    let all_steps = [0..=u64::MAX];
    let step_ranges = match &filter.steps[..] {
        [] => &all_steps,
        _ if series.open.is_front_end => return Vec::new(),
        ranges => ranges,
    };
    let window = filter.window.unix_ns();
    let mut cores = Vec::new();
    for steps in step_ranges {
        let starts = [Goal::Step(*steps.start()), Goal::Time(window.start)];
        let ends = [Goal::Step(steps.end().saturating_add(1)), Goal::Time(window.end)];
        let before =
            starts.into_iter().filter_map(|goal| series.last_before(goal)).max_by_key(|mark| mark.start);
        let after = ends.into_iter().filter_map(|goal| series.first_past(goal)).min_by_key(|mark| mark.start);
        if before.zip(after).is_none_or(|(before, after)| before.start <= after.start) {
            cores.push(Core { before, after });
        }
    }
    cores
}

fn times_of(core: &Core, series: &Series<'_>, filter: &Filter) -> Range<u64> {
    let window = filter.window.unix_ns();
    let own = series.times();
    let start = core.before.map_or(own.start, |mark| mark.unix_ns);
    let end = core.after.map_or(own.end, |mark| mark.unix_ns);
    let start = start.clamp(window.start, window.end.max(window.start));
    start..end.min(window.end).max(start)
}

/// A recording's first chunks say which are its warm-up, and its last rows how it ended.
fn ends_of(series: &mut Series<'_>, warm_up_chunks: u64) -> Vec<Range<u64>> {
    let (first, last) = series.ends();
    let mut head_end = first.end;
    let mut tail_start = last.start;
    if first.step.or(last.step).is_some() {
        let past_warm_up = first.step.unwrap_or(0).saturating_add(warm_up_chunks).saturating_add(2);
        head_end = head_end.max(series.end_of(Goal::Step(past_warm_up)));
        if let Some(step) = last.step {
            tail_start = tail_start.min(series.start_of(Goal::Step(step.saturating_sub(1))));
        }
    }
    vec![0..head_end, tail_start..u64::MAX]
}

fn with_margin(core: &Core, series: &mut Series<'_>, filter: &Filter, margin: Margin) -> Range<u64> {
    // Each search starts from the marks that the one before has found, so the farthest goal comes first.
    let start = core.before.map_or(0, |mark| {
        let by_bytes = series.start_of(Goal::Offset(mark.start.saturating_sub(margin.bytes)));
        let goal = mark.step.map(|step| Goal::Step(step.saturating_sub(margin.chunks)));
        goal.map_or(by_bytes, |goal| series.start_at_or_before(by_bytes, goal))
    });
    let end = core.after.map_or(u64::MAX, |mark| {
        let by_bytes = series.end_of(Goal::Offset(mark.end.saturating_add(margin.bytes)));
        let goal = mark.step.map(|step| Goal::Step(step.saturating_add(margin.chunks)));
        goal.map_or(by_bytes, |goal| series.end_at_or_after(by_bytes, goal))
    });
    let times = times_of(core, series, filter);
    series.start_at_or_before(start, Goal::Time(times.start.saturating_sub(margin.ns)))
        ..series.end_at_or_after(end, Goal::Time(times.end.saturating_add(margin.ns)))
}

fn around(times: &Range<u64>, series: &mut Series<'_>, margin: Margin) -> Range<u64> {
    series.start_of(Goal::Time(times.start.saturating_sub(margin.ns)))
        ..series.end_of(Goal::Time(times.end.saturating_add(margin.ns)))
}

/// In order, and joined where they are no more than `gap` apart.
pub(super) fn merged(mut ranges: Vec<Range<u64>>, gap: u64) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end.saturating_add(gap) => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}
