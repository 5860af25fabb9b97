//! The writer's end of the channel.

use std::sync::atomic::Ordering::SeqCst;

use super::Channel;
use crate::format::message::Message;
use crate::sys::queue;

/// Permits are released in batches, since each release costs the engine a cache miss.
const RELEASE_BATCH: u64 = 256;

/// Reads the messages that were waiting when it was made, and releases their permits.
pub(crate) struct Receiver<'a> {
    channel: &'a Channel,
    records: queue::Receiver<'a>,
    unreleased_spans: u64,
}

impl Channel {
    /// Takes the queue's page faults now, so that no span does.
    pub(crate) fn prefault(&self) {
        self.queue.prefault();
    }

    /// Only the writer may call this.
    pub(crate) fn receive(&self) -> Receiver<'_> {
        Receiver { channel: self, records: self.queue.receive(), unreleased_spans: 0 }
    }

    pub(crate) fn has_messages(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether the writer has received every span and chunk that has started.
    pub(crate) fn is_drained(&self) -> bool {
        self.span_permits.in_use() == 0 && self.chunk_permits.in_use() == 0 && self.queue.is_empty()
    }

    /// Whether a flush has been asked for since the last call.
    pub(crate) fn take_flush_request(&self) -> bool {
        self.is_flush_requested.swap(false, SeqCst)
    }
}

impl Receiver<'_> {
    /// The next message, which borrows its text from `buffer`.
    #[inline]
    pub(crate) fn next<'b>(&mut self, buffer: &'b mut Vec<u64>) -> Option<Message<'b>> {
        if self.unreleased_spans == RELEASE_BATCH {
            self.release();
        }
        if !self.records.next_into(buffer) {
            return None;
        }
        let message = Message::unpack(buffer);
        match &message {
            Message::Span { record, .. } if record.is_chunk_total => self.channel.chunk_permits.release(1),
            Message::Span { record, .. } if !record.is_in_graph => self.unreleased_spans += 1,
            _ => {}
        }
        Some(message)
    }

    /// Gives the senders the permits and the queue space of what has been read.
    pub(crate) fn release(&mut self) {
        self.channel.span_permits.release(std::mem::take(&mut self.unreleased_spans));
        self.records.release();
    }
}

impl Drop for Receiver<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
