//! The counts by which a reader checks that a trace is whole.

use crate::channel::Channel;
use crate::format::json::Object;
use crate::format::schema::key;

/// What the rows so far account for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::writer) struct Totals {
    pub(super) written: u64,
    pub(in crate::writer) lost: u64,
    pub(super) skipped: u64,
    pub(super) unsampled_chunks: u64,
    pub(super) paused_chunks: u64,
    pub(super) request_rows: u64,
    pub(super) lost_request_rows: u64,
}

/// What has started, and is in none of the totals.
#[derive(Clone, Copy)]
pub(in crate::writer) struct Unaccounted {
    pub(in crate::writer) spans: u64,
    pub(in crate::writer) request_rows: u64,
}

impl Totals {
    pub(super) fn write(self, row: &mut Object<'_>) {
        let unless_zero = |count: u64| (count > 0).then_some(count);
        row.put(key::WRITTEN, self.written).put(key::LOST, self.lost);
        row.put_if(key::PT_SKIPPED, unless_zero(self.skipped));
        row.put_if(key::PT_UNSAMPLED_CHUNKS, unless_zero(self.unsampled_chunks));
        row.put_if(key::PT_PAUSED_CHUNKS, unless_zero(self.paused_chunks));
        row.put_if(key::PT_REQUEST_ROWS, unless_zero(self.request_rows));
    }

    pub(in crate::writer) fn unaccounted(self, channel: &Channel) -> Unaccounted {
        Unaccounted {
            spans: channel.spans_started().saturating_sub(self.written + self.lost + self.skipped),
            request_rows: channel.request_rows().saturating_sub(self.request_rows + self.lost_request_rows),
        }
    }
}
