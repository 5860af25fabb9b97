//! Describes a span or a note, and starts or sends it.

use super::buffer::SpanBuffer;
use super::context::{Inherited, SpanContext};
use super::open_span::{OpenSpan, now_ns};
use crate::channel::BoundExceeded;
use crate::cuda::{self, AsStream, SpanStart};
use crate::flight::{Entry, EntryKind};
use crate::format::field::{Field, Layer, Value};
use crate::format::message::SpanRecord;
use crate::format::packing::Packed;
use crate::format::schema::{key, phase};
use crate::session::chunk_state::Disposition;
use crate::session::registry;
use crate::settings::Clock;
use crate::sys::thread::thread_number;

/// A span or note that will be recorded, while its fields are being evaluated.
pub struct SpanBuilder(pub(super) Box<SpanBuffer>);

/// What the flight ring shows of a chunk.
#[derive(Clone, Copy)]
pub(super) struct ChunkSize {
    /// The longest prefix among its prefilling requests.
    pub(super) prefix_tokens: u64,
    pub(super) new_tokens: u64,
}

impl SpanBuilder {
    /// `None` if nothing is recorded in this context.
    #[inline]
    pub fn new(outer: Option<&SpanContext>, phase: &str) -> Option<Self> {
        let mut builder = Self::unnamed(outer)?;
        builder.name(phase);
        Some(builder)
    }

    /// A span for work that follows the rank's latest chunk. `None` if that chunk has no rows.
    ///
    /// That chunk's spans have been counted, so this one is outside any chunk, and only names the step.
    pub fn after_chunk(outer: Option<&SpanContext>, phase: &str) -> Option<Self> {
        let outside = registry::outside_chunks(SpanContext::recorder_of(outer)?)?;
        let step = outside.session.recorded_step()?;
        let parent_slot = outer.and_then(|outer| outer.inherited.parent_slot);
        let mut builder = Self(SpanBuffer::take());
        builder.0.context = SpanContext::in_chunk(outside, Inherited { parent_slot, ..Inherited::default() });
        builder.name(phase);
        builder.field(key::STEP, &step);
        builder.field(key::PT_AFTER_CHUNK, &true);
        Some(builder)
    }

    #[inline]
    pub(crate) fn unnamed(outer: Option<&SpanContext>) -> Option<Self> {
        let mut buffer = SpanBuffer::take();
        if buffer.context.inherit_from(outer) {
            return Some(Self(buffer));
        }
        buffer.recycle();
        None
    }

    /// Gives it its phase. Only the first call counts, and only if it comes before any field.
    #[inline(always)]
    pub fn name(&mut self, phase: &str) {
        if self.0.message.body().is_empty() {
            self.0.message.push_phase(phase);
        }
    }

    /// The writer takes a message's first text for its phase, so one must be there before all else.
    #[inline(always)]
    fn require_name(&mut self) {
        self.name("");
    }

    /// Adds a field. The caller has checked that its name is not reserved.
    #[inline(always)]
    pub fn field(&mut self, name: &str, field: &(impl Field + ?Sized)) {
        self.require_name();
        let value = field.value();
        if name == key::LAYER {
            if matches!(value, Value::Null) {
                return;
            }
            self.0.has_own_layer = true;
            self.0.context.inherited.layer = Layer::from_value(value);
        }
        self.0.message.push_field(name, value);
    }

    /// Names the stream. `None` keeps the parent's.
    #[inline]
    pub fn stream(&mut self, stream: &(impl AsStream + ?Sized)) {
        if let Some(stream) = stream.as_stream() {
            self.0.context.inherited.stream = Some(stream);
        }
    }

    /// Whether a stream would be used.
    pub fn wants_stream(&mut self) -> bool {
        // With no chunk it is for a capture.
        let Some((chunk, _)) = self.0.context.chunk_and_inherited() else { return true };
        let settings = chunk.channel.settings();
        settings.marks_graphs()
            || (chunk.disposition == Disposition::Recorded && settings.clock != Clock::Host)
    }

    #[inline]
    fn add_inherited_layer(&mut self) {
        self.require_name();
        let buffer = &mut *self.0;
        if !buffer.has_own_layer
            && let Some(layer) = &buffer.context.inherited.layer
        {
            buffer.message.push_field(key::LAYER, layer.value());
        }
    }

    /// Sends it as a row with no time.
    pub fn note(mut self) {
        self.add_inherited_layer();
        let buffer = &mut *self.0;
        if let Some((chunk, inherited)) = buffer.context.chunk_and_inherited() {
            let channel = &chunk.channel;
            match (chunk.disposition, channel.fault()) {
                (Disposition::Unsampled, _) => {}
                (_, Some(loss)) | (Disposition::Lost(loss), None) => channel.count_lost_note(loss),
                (Disposition::Recorded, None) => {
                    channel.send_note(buffer.message.as_note(chunk.step, inherited.parent))
                }
            }
        }
        self.0.recycle();
    }

    /// Starts it as a span.
    #[inline]
    pub fn start(mut self) -> Result<OpenSpan, BoundExceeded> {
        self.add_inherited_layer();
        let chunk = self.0.context.chunk_and_inherited();
        if chunk.is_none_or(|(chunk, _)| chunk.channel.settings().marks_graphs()) && self.start_in_graph() {
            return Ok(OpenSpan::new(self.0));
        }
        let event = match self.0.context.chunk_and_inherited() {
            Some((chunk, _)) if chunk.disposition == Disposition::Recorded => {
                chunk.channel.admit_span(|| chunk.session.timers.collect_complete())?
            }
            Some(_) => None,
            None => return Ok(self.start_outside_graph()),
        };
        Ok(self.start_as(event, None))
    }

    /// With no `event` it gets no row. With a `chunk_size` it is its chunk's `chunk.total`.
    #[inline(always)]
    pub(super) fn start_as(mut self, event: Option<u64>, chunk_size: Option<ChunkSize>) -> OpenSpan {
        let buffer = &mut *self.0;
        let Some((chunk, inherited)) = buffer.context.chunk_and_inherited() else {
            return OpenSpan::new(self.0);
        };
        let thread = thread_number();
        chunk.count_span(thread);
        let start_ns = now_ns(inherited);

        buffer.ring_slot = chunk.channel.ring().and_then(|ring| {
            let kind = match chunk_size {
                Some(ChunkSize { prefix_tokens, new_tokens }) => {
                    EntryKind::Chunk { prefix_tokens, new_tokens }
                }
                None => EntryKind::Span(inherited.layer.as_ref()),
            };
            let body = Packed(buffer.message.body());
            ring.begin(Entry {
                start_ns,
                thread,
                step: chunk.step,
                parent: inherited.parent_slot,
                body,
                kind,
            })
        });
        inherited.parent_slot = buffer.ring_slot.or(inherited.parent_slot);

        buffer.is_running = true;
        buffer.is_admitted = event.is_some();
        buffer.is_root = inherited.parent.is_none() || chunk_size.is_some();
        buffer.message.start(SpanRecord {
            step: chunk.step,
            event: event.unwrap_or(0),
            parent: inherited.parent,
            thread,
            start_ns,
            end_ns: start_ns,
            failed: false,
            is_chunk_total: chunk_size.is_some(),
            is_unsampled: chunk.disposition == Disposition::Unsampled,
            is_in_graph: false,
        });
        if event.is_some() {
            inherited.parent = event;
            let stream = inherited.stream.as_ref();
            let settings = chunk.channel.settings();
            if cuda::may_use_gpu(settings.clock, stream) {
                let span = SpanStart {
                    reached_ns: start_ns,
                    is_replay: settings.graphs && Packed(buffer.message.body()).text() == phase::GRAPH_REPLAY,
                };
                buffer.cuda = Some(chunk.session.timers.start_span(stream, span));
            }
        } else {
            chunk.count_dropped_span();
        }
        OpenSpan::new(self.0)
    }
}
