//! The few lines of a recording that are still needed, as text.

use std::collections::VecDeque;

use super::segments::Position;

/// Chunks overlap, so this many lines stay from before the time that is asked for.
const LINES_BEFORE: usize = 8;

pub(super) struct Line {
    /// On the recording's monotonic clock.
    pub(super) ns: u64,
    pub(super) position: Position,
    /// The hash in a request's row.
    pub(super) request: Box<str>,
    pub(super) text: Box<[u8]>,
}

impl Line {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.request.len() + self.text.len()
    }
}

/// In the order of the file.
#[derive(Default)]
pub(super) struct Lines {
    all: VecDeque<Line>,
    bytes: usize,
}

impl Lines {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Line> {
        self.all.iter()
    }

    pub(super) fn push(&mut self, line: Line) {
        self.bytes += line.bytes();
        self.all.push_back(line);
    }

    pub(super) fn retain(&mut self, is_needed: impl FnMut(&Line) -> bool) {
        self.all.retain(is_needed);
        self.all.shrink_to(2 * self.all.len());
        self.bytes = self.all.iter().map(Line::bytes).sum();
    }

    pub(super) fn drop_first(&mut self, count: usize) {
        self.bytes -= self.all.drain(..count).map(|line| line.bytes()).sum::<usize>();
        self.all.shrink_to(4 * self.all.len());
    }

    /// How many lines at the start say nothing of this time or later.
    pub(super) fn count_before(&self, ns: u64) -> usize {
        self.all.iter().take_while(|line| line.ns < ns).count().saturating_sub(LINES_BEFORE)
    }

    pub(super) fn write(&self, skipped: usize, text: &mut Vec<u8>) {
        for line in self.all.iter().skip(skipped) {
            text.extend_from_slice(&line.text);
        }
    }
}

/// Each text ends in a newline.
#[derive(Default)]
pub(super) struct Digest {
    /// `trace.open` and `trace.engine`.
    pub(super) open: Vec<u8>,
    pub(super) engine: Vec<u8>,
    pub(super) requests: Lines,
    /// Each chunk's members and total, and the rows that say why a chunk is missing.
    pub(super) chunks: Lines,
    /// The last row, if it is `trace.idle`, `trace.busy` or `trace.close`.
    pub(super) ending: Vec<u8>,
}

impl Digest {
    pub(super) fn bytes(&self) -> usize {
        self.requests.bytes + self.chunks.bytes
    }

    /// A trace file that has its requests, and its chunks from about this time.
    pub(super) fn for_requests(&self, chunks_from_ns: u64) -> Vec<u8> {
        let mut text = [&self.open[..], &self.engine].concat();
        self.requests.write(0, &mut text);
        self.chunks.write(self.chunks.count_before(chunks_from_ns), &mut text);
        text.extend(&self.ending);
        text
    }

    /// How much of that is from up to this time.
    pub(super) fn bytes_until(&self, chunks_from_ns: u64, until_ns: u64) -> usize {
        let chunks = self.chunks.iter().skip(self.chunks.count_before(chunks_from_ns));
        self.requests
            .iter()
            .chain(chunks)
            .filter(|line| line.ns <= until_ns)
            .map(|line| line.text.len())
            .sum()
    }

    /// One that has all its chunks.
    pub(super) fn for_chunks(&self) -> Vec<u8> {
        let mut text = self.open.clone();
        self.chunks.write(0, &mut text);
        text
    }

    pub(super) fn first_position(&self) -> Option<Position> {
        [&self.requests, &self.chunks].iter().filter_map(|lines| Some(lines.all.front()?.position)).min()
    }
}
