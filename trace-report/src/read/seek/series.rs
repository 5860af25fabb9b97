//! One recording's files, laid end to end, in which a step or a time can be found with a few small reads.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use super::marks::{Mark, Reading, after_first_line, whole_lines};
use super::state_rows;
use crate::model::Unread;
use crate::model::control::Open;
use crate::progress::Meter;
use crate::read::pieces::Piece;
use crate::source::{Blocks, Source};

pub(super) const PROBE_BYTES: u64 = 16 << 10;
/// A search ends this near to its goal, since reading so much costs no more than another probe.
pub(super) const TOLERANCE: u64 = 64 << 10;

pub(super) struct Segment<'a> {
    /// Its index among all the files.
    pub(super) file: usize,
    pub(super) path: &'a Path,
    pub(super) length: u64,
    /// Any other is read whole or not at all.
    pub(super) is_plain: bool,
    /// Its first lines, as text.
    pub(super) head: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) enum Goal {
    Step(u64),
    /// In Unix nanoseconds.
    Time(u64),
    Offset(u64),
}

impl Goal {
    /// How far past the goal a mark is, if it says.
    fn lead(self, mark: &Mark) -> Option<i128> {
        let (value, goal) = match self {
            Self::Step(step) => (mark.step?, step),
            Self::Time(unix_ns) => (mark.unix_ns, unix_ns),
            Self::Offset(offset) => (mark.start, offset),
        };
        Some(i128::from(value) - i128::from(goal))
    }
}

pub(super) struct Series<'a> {
    source: &'a dyn Source,
    pub(super) open: Open,
    /// Each with its offset.
    segments: Vec<(u64, Segment<'a>)>,
    length: u64,
    /// In order. There is one at the start of each segment.
    marks: Vec<Mark>,
    has_requests: bool,
    has_foreign_rows: bool,
}

impl<'a> Series<'a> {
    pub(super) fn new(source: &'a dyn Source, open: Open, segments: Vec<Segment<'a>>) -> Self {
        let mut series = Self {
            source,
            has_requests: open.is_front_end,
            open,
            segments: Vec::new(),
            length: 0,
            marks: Vec::new(),
            has_foreign_rows: false,
        };
        for segment in segments {
            let start = series.length;
            let end = start + if segment.is_plain { segment.head.len() as u64 } else { segment.length };
            let reading = series.read(after_first_line(&segment.head));
            let earlier_ns = series.marks.last().map_or(series.open.unix_ns, |mark| mark.unix_ns);
            series.marks.push(Mark {
                start,
                end,
                step: reading.step,
                unix_ns: reading.unix_ns.unwrap_or(earlier_ns),
            });
            series.length = (start + segment.length).max(end);
            series.segments.push((start, segment));
        }
        let tail = series.length.saturating_sub(PROBE_BYTES);
        if series.marks.last().is_some_and(|mark| mark.end <= tail) {
            series.probe(tail..series.length);
        }
        series
    }

    pub(super) fn has_requests(&self) -> bool {
        self.has_requests
    }

    /// False if the files turned out to be several that were joined.
    pub(super) fn is_one_recording(&self) -> bool {
        !self.has_foreign_rows
    }

    pub(super) fn ends(&self) -> (Mark, Mark) {
        (self.marks[0], self.marks[self.marks.len() - 1])
    }

    /// From its start to about its last row.
    pub(super) fn times(&self) -> Range<u64> {
        self.open.unix_ns..self.ends().1.unix_ns
    }

    pub(super) fn last_before(&mut self, goal: Goal) -> Option<Mark> {
        self.narrow(goal).0
    }

    pub(super) fn first_past(&mut self, goal: Goal) -> Option<Mark> {
        self.narrow(goal).1
    }

    /// From where to read, to have all that follows the goal.
    pub(super) fn start_of(&mut self, goal: Goal) -> u64 {
        self.last_before(goal).map_or(0, |mark| mark.start)
    }

    /// Up to where to read, to have all that comes before it.
    pub(super) fn end_of(&mut self, goal: Goal) -> u64 {
        self.first_past(goal).map_or(u64::MAX, |mark| mark.end)
    }

    /// It searches only if `start` is not known to be early enough.
    pub(super) fn start_at_or_before(&mut self, start: u64, goal: Goal) -> u64 {
        let is_enough = self.bracket(goal).0.is_some_and(|mark| mark.start >= start);
        if is_enough { start } else { start.min(self.start_of(goal)) }
    }

    pub(super) fn end_at_or_after(&mut self, end: u64, goal: Goal) -> u64 {
        let is_enough = end == u64::MAX || self.bracket(goal).1.is_some_and(|mark| mark.end <= end);
        if is_enough { end } else { end.max(self.end_of(goal)) }
    }

    /// The known marks before the first that has reached the goal, and after the last that has not.
    fn bracket(&self, goal: Goal) -> (Option<Mark>, Option<Mark>) {
        let telling = self.marks.iter().filter_map(|mark| Some((*mark, goal.lead(mark)? >= 0)));
        let before = telling.clone().take_while(|(_, is_past)| !is_past).last();
        let past = telling.rev().take_while(|(_, is_past)| *is_past).last();
        (before.map(|(mark, _)| mark), past.map(|(mark, _)| mark))
    }

    fn narrow(&mut self, goal: Goal) -> (Option<Mark>, Option<Mark>) {
        for round in 0.. {
            let (before, past) = self.bracket(goal);
            let Some(past) = past else { break };
            let gap = before.map_or(self.marks[0].end, |mark| mark.end)..past.start;
            if gap.end.saturating_sub(gap.start) <= TOLERANCE || matches!(goal, Goal::Step(0) | Goal::Time(0))
            {
                break;
            }
            // Interpolation is quickest while the load is even, and halving is sure.
            let leads = before.and_then(|before| goal.lead(&before)).zip(goal.lead(&past));
            let share = match leads {
                Some((behind, ahead)) if round % 3 < 2 => -behind as f64 / (ahead - behind) as f64,
                _ => 0.5,
            };
            let guess = gap.start + (share * (gap.end - gap.start) as f64) as u64;
            self.probe(guess.clamp(gap.start + TOLERANCE / 2, gap.end - TOLERANCE / 2)..gap.end);
            let (new_before, new_past) = self.bracket(goal);
            let start = |mark: Option<Mark>| mark.map(|mark| mark.start);
            if start(new_before) == start(before) && start(new_past) == Some(past.start) {
                break;
            }
        }
        self.bracket(goal)
    }

    /// Adds a mark near the start of `room`, if rows with a time are found there.
    fn probe(&mut self, room: Range<u64>) {
        let index = self.segments.partition_point(|(start, _)| *start <= room.start) - 1;
        let (base, Segment { path, length, is_plain, .. }) = self.segments[index];
        let is_known = self.marks.iter().any(|mark| (mark.start..mark.end).contains(&room.start));
        if !is_plain || is_known || room.start >= base + length {
            return;
        }
        for bytes in [PROBE_BYTES, 32 * PROBE_BYTES] {
            let end = room.end.min(room.start + bytes);
            let mut text = Vec::new();
            let part = self.source.range(path, room.start - base..end - base);
            // Whatever is wrong with the file is reported when its rows are read.
            if part.and_then(|mut part| part.bytes.read_to_end(&mut text)).is_err() {
                return;
            }
            let rest = after_first_line(&text);
            let start = room.start + (text.len() - rest.len()) as u64;
            let lines = whole_lines(rest);
            let reading = self.read(lines);
            if let Some(unix_ns) = reading.unix_ns {
                let mark = Mark { start, end: start + lines.len() as u64, step: reading.step, unix_ns };
                self.marks.insert(self.marks.partition_point(|other| other.start < start), mark);
                return;
            }
        }
    }

    fn read(&mut self, lines: &[u8]) -> Reading {
        let reading = Reading::of(lines, &self.open);
        self.has_requests |= reading.has_requests;
        self.has_foreign_rows |= reading.has_foreign_rows;
        reading
    }

    /// Each file's, by its index. The `wanted` ranges are in order, and start and end where marks do. If
    /// `is_searched`, the state rows are picked out of what is skipped of the last file. `None` if that fails.
    pub(super) fn pieces(
        &self,
        wanted: &[Range<u64>],
        is_searched: bool,
    ) -> Option<Vec<(usize, Vec<Piece>)>> {
        let mut files = Vec::new();
        for (index, (base, segment)) in self.segments.iter().enumerate() {
            let end = base + segment.length;
            let gaps = wanted.array_windows().map(|[earlier, later]| earlier.end..later.start);
            let mut pieces = Vec::new();
            let mut done = 0;
            for gap in gaps.filter(|gap| gap.start < end && *base < gap.end) {
                let skipped = gap.start.max(*base) - base..gap.end.min(end) - base;
                let rows = if is_searched && index + 1 == self.segments.len() {
                    let blocks =
                        Blocks::open_part(self.source, segment.path, skipped.clone(), &Meter::default())
                            .ok()?;
                    state_rows::search(blocks, skipped.start == 0)?
                } else if skipped.start == 0 {
                    state_rows::search(Blocks::of_text(segment.head.clone()), true)?
                } else {
                    Vec::new()
                };
                pieces.extend((done < skipped.start).then_some(Piece::Rows(done..skipped.start)));
                done = skipped.end;
                pieces.push(Piece::Skipped { state_rows: rows, unread: self.unread(&gap, &skipped) });
            }
            if !pieces.is_empty() {
                pieces.extend((done < segment.length).then_some(Piece::Rows(done..u64::MAX)));
                files.push((segment.file, pieces));
            }
        }
        Some(files)
    }

    fn unread(&self, gap: &Range<u64>, skipped: &Range<u64>) -> Unread {
        let (before, after) = self.marks.split_at(self.marks.partition_point(|mark| mark.end <= gap.start));
        let after = &after[after.partition_point(|mark| mark.start < gap.end)..];
        let first_step = before.iter().rev().find_map(|mark| mark.step).unwrap_or(0);
        let last_step = after.iter().find_map(|mark| mark.step).unwrap_or(u64::MAX);
        Unread {
            steps: first_step..=last_step,
            unix_ns: before.last().map_or(0, |mark| mark.unix_ns)
                ..after.first().map_or(u64::MAX, |mark| mark.unix_ns),
            bytes: skipped.end - skipped.start,
        }
    }
}
