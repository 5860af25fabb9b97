//! What a new segment must repeat to be readable alone.
//!
//! A segment starts between two writes, when more rows are already waiting. So everything here is
//! as of the last write.

use std::collections::BTreeMap;

use super::opening::{Header, Opening};
use super::rows::Totals;
use crate::lane::MOST_CHUNKS;

/// Past this, the oldest `chunk.begin` rows are not repeated.
const MOST_BYTES: usize = 4 << 20;

/// A row that holds until another of its kind replaces it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Clock(i32),
    Pause,
    Skip(String),
}

struct Begun {
    row: Vec<u8>,
    is_written: bool,
    /// Of its `chunk.total` and its `chunk.end`, which come in either order.
    endings_left: u8,
}

#[derive(Default)]
pub(super) struct Carried {
    pub(super) totals: Totals,
    pub(super) standing: BTreeMap<Standing, Vec<u8>>,
    begun: BTreeMap<u64, Begun>,
}

impl Carried {
    pub(super) fn begin(&mut self, step: u64, row: &[u8]) {
        self.begun.insert(step, Begun { row: row.into(), is_written: false, endings_left: 2 });
    }

    pub(super) fn count_ending(&mut self, step: Option<u64>) {
        if let Some(begun) = step.and_then(|step| self.begun.get_mut(&step)) {
            begun.endings_left = begun.endings_left.saturating_sub(1);
        }
    }

    pub(super) fn were_written(&mut self, totals: Totals) {
        self.totals = totals;
        self.begun.retain(|_, begun| {
            begun.is_written = true;
            begun.endings_left > 0
        });
        // A chunk whose ending was lost would stay for ever.
        let mut bytes: usize = self.begun.values().map(|begun| begun.row.len()).sum();
        while self.begun.len() > MOST_CHUNKS || bytes > MOST_BYTES {
            bytes -= self.begun.pop_first().map_or(0, |(_, begun)| begun.row.len());
        }
    }

    pub(super) fn header(&self, opening: &Opening<'_>, segment: u64) -> Header {
        let mut header = opening.header(segment, self.totals);
        if segment > 0 {
            let begun = self.begun.values().filter(|begun| begun.is_written).map(|begun| &begun.row);
            header.text.extend(self.standing.values().chain(begun).flatten());
        }
        header
    }
}
