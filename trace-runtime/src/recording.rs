//! The life of a span and a note on the engine's thread: drafted, started, ended.

use crate::admission::BoundExceeded;
use crate::cuda::{self, AsStream};
use crate::fields::{Field, Value};
use crate::flight::{Entry, What};
use crate::frame::Frame;
use crate::message::{SpanRecord, Timing};
use crate::nesting::{Inherited, Layer, Nesting};
use crate::os::{monotonic_ns, thread_number};
use crate::packing::{Packed, pack_field, pack_text};
use crate::queue::Room;
use crate::settings::Clock;
use crate::step::Fate;
use crate::ticker;

/// A span or note that will be recorded, while its fields are being evaluated.
pub struct Draft(pub(crate) Box<Frame>);

impl Draft {
    /// `None` if nothing is recorded at this place.
    #[inline]
    pub fn new(nesting: Option<&Nesting>, phase: &str) -> Option<Self> {
        let mut draft = Self::unnamed(nesting)?;
        draft.name(phase);
        Some(draft)
    }

    #[inline]
    pub(crate) fn unnamed(nesting: Option<&Nesting>) -> Option<Self> {
        let mut frame = Frame::take();
        if frame.nesting.enter(nesting) {
            return Some(Self(frame));
        }
        frame.recycle();
        None
    }

    /// Gives it its phase. Only the first call counts, and only if it comes before any field.
    #[inline(always)]
    pub fn name(&mut self, phase: &str) {
        if self.0.message.body().is_empty() {
            pack_text(&mut self.0.message.0, phase);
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
        if name == "layer" {
            if matches!(value, Value::Null) {
                return;
            }
            self.0.has_own_layer = true;
            self.0.nesting.inherited.layer = Layer::from_value(value);
        }
        pack_field(&mut self.0.message.0, name, value);
    }

    /// Names the stream. `None` keeps the parent's.
    #[inline]
    pub fn stream(&mut self, stream: &(impl AsStream + ?Sized)) {
        if let Some(stream) = stream.as_stream() {
            self.0.nesting.inherited.stream = Some(stream);
        }
    }

    /// Whether a stream would be used.
    pub fn wants_stream(&mut self) -> bool {
        let parts = self.0.nesting.parts();
        parts.is_some_and(|(step, _)| {
            step.fate == Fate::Recorded && step.lane.core.settings.clock != Clock::Host
        })
    }

    #[inline]
    fn inherit_layer(&mut self) {
        self.require_name();
        if let (false, Some(layer)) = (self.0.has_own_layer, &self.0.nesting.inherited.layer) {
            pack_field(&mut self.0.message.0, "layer", layer.value());
        }
    }

    /// Writes it as a row with no time.
    pub fn note(mut self) {
        self.inherit_layer();
        if let Some((step, inherited)) = self.0.nesting.parts() {
            let sent = match step.lane.fault().map_or(step.fate, Fate::Lost) {
                _ if step.fate == Fate::Unsampled => Ok(()),
                Fate::Lost(loss) => Err(loss),
                _ => step.lane.send(self.0.message.as_note(step.number, inherited.parent), Room::Ordinary),
            };
            sent.unwrap_or_else(|loss| step.lane.losses.add_note(loss));
        }
        self.0.recycle();
    }

    /// Starts it as a span.
    #[inline]
    pub fn start(mut self) -> Result<Work, BoundExceeded> {
        self.inherit_layer();
        let event = match self.0.nesting.parts() {
            Some((step, _)) if step.fate == Fate::Recorded => step.lane.admit_span()?,
            _ => None,
        };
        Ok(self.start_as(event, None))
    }

    /// With no `event` it gets no row. A chunk's own span has the chunk's prefix and new tokens.
    #[inline(always)]
    pub(crate) fn start_as(mut self, event: Option<u64>, chunk: Option<(u64, u64)>) -> Work {
        let frame = &mut *self.0;
        let Some((step, inherited)) = frame.nesting.parts() else { return Work(Some(self.0)) };
        let thread = thread_number();
        step.count_span(thread);
        let start_ns = now_ns(inherited);
        frame.slot = step.lane.flight.get().and_then(|flight| {
            let what = match chunk {
                Some((prefix_tokens, new_tokens)) => What::Chunk { prefix_tokens, new_tokens },
                None => What::Span(inherited.layer.as_ref()),
            };
            let (parent, packed) = (inherited.parent_slot, Packed(frame.message.body()));
            flight.begin(Entry { start_ns, thread, step: step.number, parent, packed, what })
        });
        inherited.parent_slot = frame.slot.or(inherited.parent_slot);
        (frame.is_running, frame.is_admitted) = (true, event.is_some());
        frame.is_root = inherited.parent.is_none() || chunk.is_some();
        frame.message.start(SpanRecord {
            step: step.number,
            event: event.unwrap_or(0),
            parent: inherited.parent,
            thread,
            start_ns,
            end_ns: start_ns,
            failed: false,
            is_chunk_total: chunk.is_some(),
        });
        if event.is_some() {
            inherited.parent = event;
            if cuda::may_time(&step.lane, inherited.stream.as_ref()) {
                frame.cuda = Some(cuda::start(&step.lane, inherited.stream.as_ref()));
            }
        } else {
            step.count_dropped();
        }
        Work(Some(self.0))
    }
}

/// An open span or chunk. Dropping it without `end` marks it failed.
pub struct Work(Option<Box<Frame>>);

impl Work {
    /// Times nothing, and only makes a place for other spans.
    pub fn entering(nesting: Nesting) -> Self {
        let mut frame = Frame::take();
        frame.nesting = nesting;
        Self(Some(frame))
    }

    pub(crate) fn holding(frame: Box<Frame>) -> Self {
        Self(Some(frame))
    }

    /// The place for spans inside this one.
    #[inline]
    pub fn nesting(&self) -> Option<&Nesting> {
        self.0.as_ref().map(|frame| &frame.nesting)
    }

    /// Ends it.
    #[inline]
    pub fn end(mut self, failed: bool) {
        if let Some(frame) = self.0.take() {
            end(frame, failed);
        }
    }
}

impl Drop for Work {
    #[inline]
    fn drop(&mut self) {
        if let Some(frame) = self.0.take() {
            end(frame, true);
        }
    }
}

fn end(mut boxed: Box<Frame>, failed: bool) {
    let frame = &mut *boxed;
    let (true, Some((step, inherited))) = (std::mem::take(&mut frame.is_running), frame.nesting.parts())
    else {
        return leave(boxed);
    };
    let lane = &step.lane;
    if lane.is_inherited() {
        // The events, the ring and the queue are the parent's.
        return std::mem::forget(boxed);
    }
    let end_ns = frame.message.end(now_ns(inherited), failed);
    if let (Some(slot), Some(flight)) = (frame.slot, lane.flight.get()) {
        flight.end(slot, end_ns);
    }
    if frame.is_root || frame.cuda.is_some() {
        return end_root_or_cuda(boxed);
    }
    if frame.is_admitted {
        lane.send_span(&frame.message.0, false);
    }
    boxed.recycle();
}

#[cold]
fn leave(mut frame: Box<Frame>) {
    frame.mark = None;
    frame.nesting = Nesting::default();
    frame.recycle();
}

#[inline(never)]
fn end_root_or_cuda(mut boxed: Box<Frame>) {
    let frame = &mut *boxed;
    let (Some((step, _)), record) = (frame.nesting.parts(), frame.message.record()) else { return };
    let (lane, body) = (&step.lane, frame.message.body());
    let timing =
        frame.cuda.take().map_or(Some(Timing::Host), |started| cuda::end(lane, started, &record, body));
    match timing.filter(|_| frame.is_admitted) {
        Some(Timing::Host) => {
            if frame.is_root {
                cuda::warn_if_streams_are_missing(lane);
            }
            lane.send_span(&frame.message.0, record.is_chunk_total);
        }
        Some(timing) => {
            if matches!(timing, Timing::Captured) {
                step.uncount_span();
            }
            lane.send_timed(&record, &timing, body);
        }
        None => {}
    }
    if record.is_chunk_total {
        step.close(record.end_ns);
        Frame::tidy_spares();
        return leave(boxed);
    }
    boxed.recycle();
}

/// GPU times are placed against the real clock, so a span with a stream reads that.
#[inline(always)]
fn now_ns(inherited: &Inherited) -> u64 {
    if inherited.stream.is_some() { monotonic_ns() } else { ticker::now_ns() }
}
