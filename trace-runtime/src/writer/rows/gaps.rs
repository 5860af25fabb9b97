//! The `trace.gap` rows, which count lost spans.

use super::Rows;
use crate::format::loss::Loss;
use crate::format::schema::{key, phase};
use crate::sys::clock::monotonic_ns;

/// Drops go on for ever after a fault, so they get a row at most this often.
const DROP_REPORT_INTERVAL_NS: u64 = 1_000_000_000;

pub(super) struct Gap {
    step: Option<u64>,
    loss: Loss,
    spans: u64,
    notes: u64,
}

impl Rows<'_> {
    /// Adds the rows for what has been lost so far.
    pub(in crate::writer) fn add_losses(&mut self) {
        let now_ns = monotonic_ns();
        if now_ns >= self.next_drop_report_ns {
            let had_drops = self.add_drops();
            if had_drops {
                self.next_drop_report_ns = now_ns + DROP_REPORT_INTERVAL_NS;
            }
        }
        self.close_gap();
    }

    /// Counts spans that a message says are lost. Their row waits for more of the kind, until `close_gap`.
    pub(super) fn add_loss(&mut self, step: Option<u64>, loss: Loss, spans: u64) {
        match &mut self.open_gap {
            _ if spans == 0 => {}
            Some(gap) if gap.step == step && gap.loss == loss => gap.spans += spans,
            _ => {
                self.close_gap();
                self.open_gap = Some(Gap { step, loss, spans, notes: 0 });
            }
        }
    }

    pub(super) fn close_gap(&mut self) {
        if let Some(gap) = self.open_gap.take() {
            self.add_gap(&gap);
        }
    }

    /// Adds the rows for what the senders dropped, and so sent no message about. False if there was nothing.
    pub(super) fn add_drops(&mut self) -> bool {
        let length_before = self.text.len();
        for count in self.channel.take_losses() {
            self.add_gap(&Gap { step: None, loss: count.loss, spans: count.spans, notes: count.notes });
        }
        self.text.len() > length_before
    }

    fn add_gap(&mut self, gap: &Gap) {
        self.totals.lost += gap.spans;
        self.add_row(phase::TRACE_GAP, |row| {
            row.put_if(key::STEP, gap.step).put(key::REASON, gap.loss.reason()).put(key::SPANS, gap.spans);
            if gap.notes > 0 {
                row.put(key::PT_NOTES, gap.notes);
            }
        });
    }
}
