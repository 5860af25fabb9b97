//! The life of a span, a note and a chunk on the engine's thread: drafted, started, ended.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::cuda::{self, AsStream, Stream};
use crate::fields::{Field, Fields, Value};
use crate::lane::BoundExceeded;
use crate::member::Member;
use crate::message::{Message, SpanRecord, Timing};
use crate::nesting::{Inherited, Layer, Nesting, Step};
use crate::os::{monotonic_ns, thread_number};
use crate::recorder::{Core, Seen};
use crate::registry;
use crate::settings::Scope;

/// A span or note that will be recorded, while its fields are being evaluated.
pub struct Draft {
    step: Arc<Step>,
    inherited: Inherited,
    has_own_layer: bool,
    fields: Fields,
}

impl Draft {
    /// `None` if nothing is recorded at this place.
    #[inline]
    pub fn new(nesting: Option<&Nesting>, phase: &str) -> Option<Self> {
        let (step, inherited) = Nesting::resolve(nesting)?;
        Some(Self { step, inherited, has_own_layer: false, fields: Fields::new(phase) })
    }

    /// Adds a field. The caller has checked that its name is not reserved.
    #[inline]
    pub fn field(&mut self, name: &str, field: &(impl Field + ?Sized)) {
        let value = field.value();
        if name == "layer" {
            if matches!(value, Value::Null) {
                return;
            }
            self.has_own_layer = true;
            self.inherited.layer = Layer::from_value(value);
        }
        self.fields.push(name, value);
    }

    /// Names the stream. `None` keeps the parent's.
    #[inline]
    pub fn stream(&mut self, stream: &(impl AsStream + ?Sized)) {
        if let Some(stream) = stream.as_stream() {
            self.inherited.stream = Some(stream);
        }
    }

    #[inline]
    fn inherit_layer(&mut self) {
        if let (false, Some(layer)) = (self.has_own_layer, &self.inherited.layer) {
            self.fields.push("layer", layer.value());
        }
    }

    /// Writes it as a row with no time.
    pub fn note(mut self) {
        self.inherit_layer();
        let Self { step, inherited, fields, .. } = self;
        if step.admitted && step.lane.admit_note() {
            step.lane.send(Message::Note { step: step.number, parent: inherited.parent, fields });
        } else {
            step.lane.dropped_notes.fetch_add(1, Relaxed);
        }
    }

    /// Starts it as a span.
    #[inline]
    pub fn start(mut self) -> Result<Work, BoundExceeded> {
        self.inherit_layer();
        let admitted = self.step.admitted && self.step.lane.admit_span()?;
        Ok(self.start_admitted(admitted, false))
    }

    #[inline]
    fn start_admitted(self, admitted: bool, is_chunk_total: bool) -> Work {
        let Self { step, mut inherited, fields, .. } = self;
        let event = step.lane.started.fetch_add(1, Relaxed);
        step.spans.fetch_add(1, Relaxed);
        if !admitted {
            step.count_dropped();
            return Work { nesting: Nesting::inside(step, inherited), running: None, chunk: None };
        }
        let parent = inherited.parent.replace(event);
        let start_ns = monotonic_ns();
        let started = cuda::start(&step.lane, inherited.stream.as_ref());
        let record = SpanRecord {
            step: step.number,
            event,
            parent,
            thread: thread_number(),
            start_ns,
            end_ns: start_ns,
            failed: false,
            is_chunk_total,
            fields,
        };
        let running = Some(Running { step: step.clone(), record, started });
        Work { nesting: Nesting::inside(step, inherited), running, chunk: None }
    }
}

/// A chunk that is about to open, while its members and fields are being evaluated.
pub struct ChunkDraft {
    core: Arc<Core>,
    members: Vec<Member>,
    stream: Option<Stream>,
    fields: Fields,
}

impl ChunkDraft {
    /// `None` if no recorder is at this place.
    pub fn new(nesting: Option<&Nesting>) -> Option<Self> {
        let core = Nesting::core(nesting)?.clone();
        Some(Self { core, members: Vec::new(), stream: None, fields: Fields::new("chunk.begin") })
    }

    /// Adds requests, in batch order.
    pub fn members(&mut self, members: impl IntoIterator<Item = impl std::borrow::Borrow<Member>>) {
        self.members.extend(members.into_iter().map(|member| member.borrow().clone()));
    }

    /// Adds a field to `chunk.begin`. The caller has checked that its name is not reserved.
    pub fn field(&mut self, name: &str, field: &(impl Field + ?Sized)) {
        self.fields.push(name, field.value());
    }

    /// Names the stream that times the chunk, and that its spans inherit.
    pub fn stream(&mut self, stream: &(impl AsStream + ?Sized)) {
        self.stream = stream.as_stream();
    }

    /// Whether `start` would record anything.
    pub fn is_timed(&self) -> bool {
        self.core.settings.scope == Scope::All || self.members.iter().any(|member| member.prefilling)
    }

    /// Opens the chunk. One that is not timed still hides any chunk around it.
    pub fn start(self) -> Work {
        let timed = self.is_timed();
        let Self { core, members, stream, fields } = self;
        core.saw(if timed { Seen::TimedChunk } else { Seen::DecodeChunk });
        let outside = timed.then(|| registry::lane_of(&core)).flatten();
        let Some(lane) = outside.map(|outside| outside.lane.clone()).filter(|lane| !lane.is_stopped()) else {
            return Work::entering(Nesting::outside(core));
        };
        let (number, admitted) = (lane.steps.fetch_add(1, Relaxed), lane.admit_chunk());
        let step = Step::new(lane, Some(number), admitted);
        let total = Draft {
            step: step.clone(),
            inherited: Inherited { stream, ..Inherited::default() },
            has_own_layer: false,
            fields: Fields::new("chunk.total"),
        };
        let mut work = total.start_admitted(admitted, true);
        if let Some(total) = &work.running {
            let start_ns = total.record.start_ns;
            step.lane.send(Message::ChunkBegin { step: number, start_ns, members, fields });
        }
        work.chunk = Some(step);
        work
    }
}

struct Running {
    step: Arc<Step>,
    record: SpanRecord,
    started: cuda::Started,
}

impl Running {
    #[inline]
    fn end(self, failed: bool) {
        let Self { step, mut record, started } = self;
        if step.lane.is_inherited() {
            // The events and the queue are the parent's.
            return std::mem::forget(started);
        }
        record.end_ns = monotonic_ns();
        record.failed = failed;
        let is_root = record.parent.is_none();
        match cuda::end(&step.lane, started) {
            cuda::Ended::Pending(events) => events.submit(record),
            cuda::Ended::Known(timing) => {
                match timing {
                    Timing::Captured => _ = step.spans.fetch_sub(1, Relaxed),
                    Timing::Host if is_root => cuda::warn_if_streams_are_missing(&step.lane),
                    _ => {}
                }
                step.lane.send(Message::Span(record, timing));
            }
        }
    }
}

/// An open span or chunk. Dropping it without `end` marks it failed.
pub struct Work {
    nesting: Nesting,
    running: Option<Running>,
    chunk: Option<Arc<Step>>,
}

impl Work {
    /// Times nothing, and only makes a place for other spans.
    pub fn entering(nesting: Nesting) -> Self {
        Self { nesting, running: None, chunk: None }
    }

    /// The place for spans inside this one.
    #[inline]
    pub fn nesting(&self) -> &Nesting {
        &self.nesting
    }

    /// Ends it. Later calls do nothing.
    #[inline]
    pub fn end(&mut self, failed: bool) {
        if let Some(running) = self.running.take() {
            running.end(failed);
        }
        if let Some(step) = self.chunk.take() {
            close_chunk(&step);
        }
    }
}

impl Drop for Work {
    #[inline]
    fn drop(&mut self) {
        self.end(true);
    }
}

fn close_chunk(step: &Step) {
    step.closed.store(true, Relaxed);
    if let (Some(number), true) = (step.number, step.admitted && !step.lane.is_inherited()) {
        step.lane.send(Message::ChunkEnd {
            step: number,
            end_ns: monotonic_ns(),
            spans: step.spans.load(Relaxed),
            pending: step.lane.cuda.pending(),
            dropped: step.dropped.load(Relaxed),
        });
    }
}
