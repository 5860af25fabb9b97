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
}

impl Totals {
    pub(super) fn write(self, row: &mut Object<'_>) {
        let unless_zero = |count: u64| (count > 0).then_some(count);
        row.put(key::WRITTEN, self.written).put(key::LOST, self.lost);
        row.put_if(key::PT_SKIPPED, unless_zero(self.skipped));
        row.put_if(key::PT_UNSAMPLED_CHUNKS, unless_zero(self.unsampled_chunks));
        row.put_if(key::PT_PAUSED_CHUNKS, unless_zero(self.paused_chunks));
    }

    /// How many spans have started, and are in none of these counts.
    pub(in crate::writer) fn unaccounted(self, channel: &Channel) -> u64 {
        channel.spans_started().saturating_sub(self.written + self.lost + self.skipped)
    }
}
