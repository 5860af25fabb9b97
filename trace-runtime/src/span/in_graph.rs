//! Spans that are reached while a CUDA graph is captured. They get no row then, but leave marks in the graph, and
//! each replay gives them one. Captures are mostly made at start-up, outside any chunk.

use super::buffer::SpanBuffer;
use super::builder::SpanBuilder;
use super::context::SpanContext;
use super::open_span::OpenSpan;
use super::watch::watch_collective;
use crate::cuda::{Capture, Site, prepare_marks};
use crate::format::packing::{Packed, pack_field, pack_text};
use crate::format::schema::key;

/// Whether a field's value at a capture is also its value at each replay. These say where a span is in the model.
/// Any other may describe the made-up batch that was captured.
pub fn holds_at_replay(field: &str) -> bool {
    field == key::LAYER || field == key::GROUP
}

impl SpanBuilder {
    /// For a span that `new` will not record. `None` unless it may have to leave marks.
    #[inline]
    pub fn for_capture(outer: Option<&SpanContext>, phase: &str) -> Option<Self> {
        let mut builder = Self::unnamed_for_capture(outer)?;
        builder.name(phase);
        Some(builder)
    }

    #[inline]
    pub(crate) fn unnamed_for_capture(outer: Option<&SpanContext>) -> Option<Self> {
        let context = SpanContext::for_capture(outer)?;
        let mut buffer = SpanBuffer::take();
        buffer.context = context;
        Some(Self(buffer))
    }

    /// Leaves its first mark, if its stream is being captured and marks are wanted there.
    pub(super) fn start_in_graph(&mut self) -> bool {
        let SpanBuffer { context, message, has_own_layer, open_mark, .. } = &mut *self.0;
        let inherited = &mut context.inherited;
        let stream = inherited.stream.as_ref().filter(|_| !inherited.is_decode_only);
        let Some(capture) = stream.and_then(Capture::of) else { return false };
        let has_layer = *has_own_layer || (inherited.is_layer_in_graph && inherited.layer.is_some());
        let mut described = Packed(message.body());
        let mut body = Vec::new();
        pack_text(&mut body, described.text());
        described.for_each_field(|name, value| {
            if holds_at_replay(name) && (name != key::LAYER || has_layer) {
                pack_field(&mut body, name, value);
            }
        });
        *open_mark = capture.start(Site { parent: inherited.site, body: body.into(), has_layer });
        let Some(mark) = open_mark else { return false };
        inherited.site = Some(mark.site);
        inherited.is_layer_in_graph = has_layer;
        true
    }

    /// Starts one that `for_capture` made, and that has left no mark. It passes its stream on.
    pub(super) fn start_outside_graph(self) -> OpenSpan {
        let context = &self.0.context;
        if let Some(stream) = &context.inherited.stream {
            prepare_marks(stream);
        }
        let watched = watch_collective(Some(context), Packed(self.0.message.body()).text());
        let passing_on = OpenSpan::new(self.0);
        watched.unwrap_or(passing_on)
    }
}
