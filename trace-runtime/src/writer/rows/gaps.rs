//! The `trace.gap` rows, which count lost spans, notes and request rows.

use super::Rows;
use super::totals::Unaccounted;
use crate::channel::LossCount;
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
    request_rows: u64,
    is_in_graph: bool,
}

impl Gap {
    fn of_spans(step: Option<u64>, loss: Loss, spans: u64) -> Self {
        Self { step, loss, spans, notes: 0, request_rows: 0, is_in_graph: false }
    }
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
                self.open_gap = Some(Gap::of_spans(step, loss, spans));
            }
        }
    }

    /// Its row is added at once, so that it stands before that of its replay.
    pub(super) fn add_loss_in_graph(&mut self, step: Option<u64>, loss: Loss, spans: u64) {
        self.add_gap(&Gap { is_in_graph: true, ..Gap::of_spans(step, loss, spans) });
    }

    pub(super) fn close_gap(&mut self) {
        if let Some(gap) = self.open_gap.take() {
            self.add_gap(&gap);
        }
    }

    /// Adds the rows for what the senders dropped, and so sent no message about. False if there was nothing.
    pub(super) fn add_drops(&mut self) -> bool {
        let length_before = self.text.len();
        for LossCount { loss, spans, notes, request_rows } in self.channel.take_losses() {
            self.add_gap(&Gap { notes, request_rows, ..Gap::of_spans(None, loss, spans) });
        }
        self.text.len() > length_before
    }

    /// Counts as lost what has started, and will now never be written.
    pub(super) fn add_unfinished(&mut self) {
        let Unaccounted { spans, request_rows } = self.update_totals().unaccounted(self.channel);
        if spans + request_rows > 0 {
            let loss = self.channel.fault().unwrap_or(Loss::Unfinished);
            self.add_gap(&Gap { request_rows, ..Gap::of_spans(None, loss, spans) });
        }
    }

    fn add_gap(&mut self, gap: &Gap) {
        self.totals.lost += gap.spans;
        self.totals.lost_request_rows += gap.request_rows;
        self.add_row(phase::TRACE_GAP, |row| {
            row.put_if(key::STEP, gap.step).put(key::REASON, gap.loss.reason()).put(key::SPANS, gap.spans);
            if gap.notes > 0 {
                row.put(key::PT_NOTES, gap.notes);
            }
            if gap.request_rows > 0 {
                row.put(key::PT_REQUEST_ROWS, gap.request_rows);
            }
            if gap.is_in_graph {
                row.put(key::PT_IN_GRAPH, true);
            }
        });
    }
}
