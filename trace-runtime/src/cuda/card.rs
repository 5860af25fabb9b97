//! A card's recent clock speeds. A thread of its own reads them, since that can take milliseconds or hang.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::nvml::Card;
use crate::format::field::Value;
use crate::format::packing::pack_field;
use crate::format::schema::key;
use crate::sys::clock::monotonic_ns;
use crate::sys::thread::lock;
use crate::sys::worker::Worker;

const INTERVAL_NS: u64 = 100_000_000;
const MAX_READINGS: usize = 600;
/// The card is left alone once it has had no spans for this long.
const IDLE_AFTER_NS: u64 = 10_000_000_000;
/// NVML's reason for a card that has nothing to do. Its clock then says nothing of any chunk.
const IDLE_REASON: u64 = 0x1;

struct Reading {
    at_ns: u64,
    sm_mhz: u32,
    reasons: u64,
}

#[derive(Default)]
pub(super) struct CardClock {
    pub(super) reader: Worker,
    /// The oldest first. It is never held across a call into NVML.
    readings: Mutex<VecDeque<Reading>>,
    last_busy_ns: AtomicU64,
}

impl CardClock {
    pub(super) fn note_work(&self, now_ns: u64) {
        self.last_busy_ns.store(now_ns, Relaxed);
    }

    /// The reader's thread. It ends at once if NVML cannot tell.
    pub(super) fn read_until(&self, uuid: Option<[u8; 16]>, is_stopping: impl Fn() -> bool) {
        self.note_work(monotonic_ns());
        if let Some(card) = uuid.and_then(Card::find) {
            while !is_stopping() {
                if monotonic_ns().saturating_sub(self.last_busy_ns.load(Relaxed)) < IDLE_AFTER_NS {
                    self.read(&card);
                }
                std::thread::park_timeout(Duration::from_nanos(INTERVAL_NS));
            }
        }
        self.reader.finish();
    }

    fn read(&self, card: &Card) {
        let Some((sm_mhz, reasons)) = card.sm_mhz().zip(card.clock_reasons()) else { return };
        if reasons & IDLE_REASON == 0 {
            let mut readings = lock(&self.readings);
            if readings.len() == MAX_READINGS {
                readings.pop_front();
            }
            readings.push_back(Reading { at_ns: monotonic_ns(), sm_mhz, reasons });
        }
    }

    /// Adds the mean clock while a chunk ran, and every reason that held, to its packed evidence.
    pub(super) fn describe(&self, running_ns: Range<u64>, evidence: &mut Vec<u64>) {
        // A short chunk falls between two readings.
        let window = running_ns.start.saturating_sub(INTERVAL_NS)..running_ns.end;
        let readings = lock(&self.readings);
        let inside = readings.iter().filter(|reading| window.contains(&reading.at_ns));
        let sum_mhz: u64 = inside.clone().map(|reading| u64::from(reading.sm_mhz)).sum();
        if let Some(mean_mhz) = sum_mhz.checked_div(inside.clone().count() as u64) {
            let reasons = inside.fold(0, |all, reading| all | reading.reasons);
            pack_field(evidence, key::SM_MHZ, Value::Unsigned(mean_mhz));
            pack_field(evidence, key::CLOCK_REASONS, Value::Unsigned(reasons));
        }
    }
}
