//! A span that has started, and what happens when it ends.

use super::buffer::SpanBuffer;
use super::context::{Inherited, SpanContext};
use crate::format::message::Timing;
use crate::sys::{clock, cycle_clock};

/// An open span or chunk. Dropping it without `end` marks it failed.
pub struct OpenSpan(Option<Box<SpanBuffer>>);

impl OpenSpan {
    #[inline(always)]
    pub(super) fn new(buffer: Box<SpanBuffer>) -> Self {
        Self(Some(buffer))
    }

    /// Times nothing, and only gives other spans a context.
    pub fn entering(context: SpanContext) -> Self {
        let mut buffer = SpanBuffer::take();
        buffer.context = context;
        Self::new(buffer)
    }

    /// The context for spans inside this one.
    #[inline]
    pub fn context(&self) -> Option<&SpanContext> {
        self.0.as_ref().map(|buffer| &buffer.context)
    }

    /// Ends it.
    #[inline]
    pub fn end(mut self, failed: bool) {
        if let Some(buffer) = self.0.take() {
            end(buffer, failed);
        }
    }
}

impl Drop for OpenSpan {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffer) = self.0.take() {
            end(buffer, true);
        }
    }
}

/// GPU times are placed against the real clock, so a span with a stream reads that.
#[inline(always)]
pub(super) fn now_ns(inherited: &Inherited) -> u64 {
    if inherited.stream.is_some() { clock::monotonic_ns() } else { cycle_clock::now_ns() }
}

/// The common case, a nested span on the host clock, is all here. The others branch off.
fn end(mut boxed: Box<SpanBuffer>, failed: bool) {
    let buffer = &mut *boxed;
    if !buffer.is_running {
        return clear_and_recycle(boxed);
    }
    buffer.is_running = false;
    let Some((chunk, inherited)) = buffer.context.chunk_and_inherited() else {
        return clear_and_recycle(boxed);
    };
    let channel = &*chunk.channel;
    if channel.is_inherited() {
        // The events, the ring and the queue are the parent process's.
        return std::mem::forget(boxed);
    }
    let end_ns = buffer.message.end(now_ns(inherited), failed);
    if let (Some(slot), Some(ring)) = (buffer.ring_slot, channel.ring()) {
        ring.end(slot, end_ns);
    }
    if buffer.is_root || buffer.cuda.is_some() {
        return end_root_or_cuda(boxed);
    }
    if buffer.is_admitted {
        channel.send_span(buffer.message.as_host_span());
    }
    boxed.recycle();
}

#[inline(never)]
fn end_root_or_cuda(mut boxed: Box<SpanBuffer>) {
    let buffer = &mut *boxed;
    let record = buffer.message.record();
    let Some((chunk, _)) = buffer.context.chunk_and_inherited() else { return };
    let timers = &chunk.session.timers;
    if let Some(start) = chunk.counters_at_start.as_ref().filter(|_| record.is_chunk_total) {
        chunk.session.describe_chunk(start, |name, value| buffer.message.push_field(name, value));
    }
    let body = buffer.message.body();
    // With `None` there is nothing to send from here: a poller has the span, or it gets no row.
    let timing = match buffer.cuda.take() {
        Some(started) => timers.end_span(started, &record, body),
        None => buffer.is_admitted.then_some(Timing::Host),
    };
    match timing {
        Some(Timing::Host) => {
            if buffer.is_root {
                timers.warn_if_streams_are_missing();
            }
            if record.is_chunk_total {
                chunk.channel.send_timed_span(&record, &Timing::Host, body);
            } else {
                chunk.channel.send_span(buffer.message.as_host_span());
            }
        }
        Some(timing) => {
            if matches!(timing, Timing::Captured) {
                chunk.uncount_span();
            }
            chunk.channel.send_timed_span(&record, &timing, body);
        }
        None => {}
    }
    if record.is_chunk_total {
        chunk.close(record.end_ns);
        SpanBuffer::trim_spares();
        return clear_and_recycle(boxed);
    }
    boxed.recycle();
}

/// Dropping a watch or a mark is what ends it.
#[cold]
fn clear_and_recycle(mut buffer: Box<SpanBuffer>) {
    buffer.watch = None;
    buffer.open_mark = None;
    buffer.context = SpanContext::default();
    buffer.recycle();
}
