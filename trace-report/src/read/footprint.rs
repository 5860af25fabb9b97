//! Keeps a read within memory: by putting chunks away if the answer allows it, and otherwise by refusing in time.

use super::gather::{Gatherer, Shared};
use super::long::Spool;
use super::members::Members;
use super::weight;
use crate::error::ReadError;
use crate::memory::Reservation;

/// Memory is looked at each time that the weight has grown by this much, with so much for each row.
const CHECK_INTERVAL: u64 = 2 << 20;
const ROW_WEIGHT: u64 = 32;
/// Once a trace has proved too long, there is no use in holding more than this.
const SPOOLING_WEIGHT: u64 = 4 << 20;

pub(super) struct Footprint<'a> {
    spool: Option<&'a mut Spool>,
    pub(super) reservation: Reservation,
    rows: u64,
    checked_at: u64,
    /// The weight that could not be put away the last time.
    kept: u64,
}

impl<'a> Footprint<'a> {
    pub(super) fn new(spool: Option<&'a mut Spool>) -> Self {
        Self { spool, reservation: Reservation::default(), rows: 0, checked_at: 0, kept: 0 }
    }

    #[inline]
    pub(super) fn note_row(
        &mut self,
        gatherers: &mut [Gatherer<'_>],
        shared: &mut Shared,
    ) -> Result<(), ReadError> {
        self.rows += 1;
        if self.clock(shared) < self.checked_at + CHECK_INTERVAL {
            Ok(())
        } else {
            self.check(gatherers, shared)
        }
    }

    fn clock(&self, shared: &Shared) -> u64 {
        self.rows * ROW_WEIGHT + of_chunks(shared) + shared.held_spans * weight::HELD_SPAN
    }

    #[cold]
    fn check(&mut self, gatherers: &mut [Gatherer<'_>], shared: &mut Shared) -> Result<(), ReadError> {
        if let Some(spool) = &mut self.spool
            && of_chunks(shared) > if spool.is_used() { self.kept + SPOOLING_WEIGHT } else { weight::PORTION }
        {
            for gatherer in gatherers {
                let chunks = gatherer.release();
                let rows = gatherer.recording.requests.len() as u64;
                let weight = chunks.iter().map(weight::of_chunk).sum::<u64>() + rows * weight::REQUEST_ROW;
                shared.weight = shared.weight.saturating_sub(weight);
                spool.put_chunks(&mut gatherer.recording, chunks)?;
                spool.put_requests(&mut gatherer.recording)?;
            }
            shared.members = Members::default();
            self.kept = shared.weight;
        }
        self.checked_at = self.clock(shared);
        // About a quarter of a chunk's weight is the chunk itself, which is in use already.
        self.reservation.set(of_chunks(shared) / 4 * 3 + shared.held_spans * weight::HELD_SPAN)
    }
}

fn of_chunks(shared: &Shared) -> u64 {
    shared.weight + shared.members.count() * weight::MEMBER
}
