//! The simulated devices: contexts, streams with timelines, and events. `graphs` and `kernels` add to them.

pub(crate) mod graphs;
mod kernels;

use std::collections::{BTreeMap, BTreeSet};

use crate::clock;
use crate::outcome::{INVALID_HANDLE, Outcome, violation};
use crate::thread::THREAD;
use graphs::{CAPTURE_IMPLICIT, CAPTURED_EVENT, Capture, Graph, invalidate};
use kernels::{Kernels, Mark};

pub(crate) const INVALID_VALUE: u32 = 1;
pub(crate) const INVALID_CONTEXT: u32 = 201;
pub(crate) const NOT_READY: u32 = 600;
pub(crate) const CONTEXT_DESTROYED: u32 = 709;

const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
/// The gap between two records, and the step of the device's clock.
const TICK_NS: u64 = 32;

pub(crate) struct Context {
    pub(crate) id: u64,
    pub(crate) device: i32,
    pub(crate) destroyed: bool,
    /// The legacy stream under thread 0, and each thread's own under its number.
    implicit_streams: BTreeMap<u64, usize>,
}

pub(crate) enum Operation {
    Work(u64),
    Mark(Mark),
    Replay(usize),
    /// An event, and which of its records this is.
    Record(usize, u64),
}

#[derive(Default)]
pub(crate) struct Stream {
    pub(crate) id: u64,
    pub(crate) context: usize,
    pub(crate) is_legacy: bool,
    pub(crate) is_blocking: bool,
    pub(crate) is_recorders: bool,
    pub(crate) busy_until: u64,
    /// While the stream is frozen: what waits in it.
    pub(crate) held: Option<Vec<Operation>>,
    pub(crate) capture: Option<Capture>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EventState {
    Unrecorded,
    Held(u64),
    Fires(u64),
    /// Recorded during a capture of the stream with this id.
    Captured(u64),
}

pub(crate) struct Event {
    context: usize,
    context_id: u64,
    is_timed: bool,
    pub(crate) state: EventState,
    /// Where in a capture it was last recorded.
    point: Option<Capture>,
}

#[derive(Default)]
pub(crate) struct Gpu {
    last_number: u64,
    pub(crate) contexts: BTreeMap<usize, Context>,
    pub(crate) primary: BTreeMap<i32, (usize, u32)>,
    pub(crate) streams: BTreeMap<usize, Stream>,
    pub(crate) events: BTreeMap<usize, Event>,
    pub(crate) graphs: Vec<Graph>,
    pub(crate) kernels: Kernels,
    pub(crate) drift_ppm: BTreeMap<i32, f64>,
    /// How long a record on one of the recorder's own streams takes to fire.
    pub(crate) anchor_delay_ns: u64,
    /// Calls that break another thread's capture, beyond the one that does so on hardware.
    pub(crate) also_unsafe_in_capture: BTreeSet<String>,
}

impl Gpu {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(crate) fn create_context(&mut self, device: i32) -> usize {
        let handle = 0x10_0000 + self.next_number() as usize * 16;
        self.revive_context(handle, device);
        handle
    }

    /// A new context at an old address, which is what a reset primary context is.
    pub(crate) fn revive_context(&mut self, handle: usize, device: i32) {
        let id = self.next_number();
        self.streams.retain(|_, stream| stream.context != handle);
        self.contexts
            .insert(handle, Context { id, device, destroyed: false, implicit_streams: BTreeMap::new() });
    }

    pub(crate) fn context(&mut self, handle: usize) -> Outcome<&mut Context> {
        let context = self.contexts.get_mut(&handle).ok_or(INVALID_CONTEXT)?;
        if context.destroyed { Err(CONTEXT_DESTROYED) } else { Ok(context) }
    }

    pub(crate) fn current(&mut self) -> Outcome<usize> {
        let handle = THREAD.with(|thread| thread.context.get());
        self.context(handle).map(|_| handle)
    }

    /// Addresses are reused, and ids never are.
    pub(crate) fn create_stream(&mut self, is_blocking: bool) -> Outcome<usize> {
        let context = self.current()?;
        let id = self.next_number();
        let handle =
            (0x1000..).step_by(16).find(|handle| !self.streams.contains_key(handle)).expect("endless");
        self.streams.insert(handle, Stream { id, context, is_blocking, ..Stream::default() });
        Ok(handle)
    }

    pub(crate) fn stream(&mut self, mut handle: usize) -> Outcome<&mut Stream> {
        if handle <= PER_THREAD {
            let context = self.current()?;
            let owner = if handle <= LEGACY { 0 } else { THREAD.with(|thread| thread.number) };
            handle = match self.contexts[&context].implicit_streams.get(&owner) {
                Some(&known) => known,
                None => self.create_stream(owner != 0)?,
            };
            self.context(context)?.implicit_streams.insert(owner, handle);
            self.streams.entry(handle).and_modify(|stream| stream.is_legacy = owner == 0);
        }
        let Some(context) = self.streams.get(&handle).map(|stream| stream.context) else {
            return Err(violation("use of a destroyed stream"));
        };
        self.context(context)?;
        self.streams.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    pub(crate) fn create_event(&mut self, is_timed: bool) -> Outcome<usize> {
        let context = self.current()?;
        let context_id = self.contexts[&context].id;
        let handle = 0x100_0000 + self.next_number() as usize * 16;
        self.events.insert(
            handle,
            Event { context, context_id, is_timed, state: EventState::Unrecorded, point: None },
        );
        Ok(handle)
    }

    pub(crate) fn event(&mut self, handle: usize) -> Outcome<&mut Event> {
        let Some(&Event { context, context_id, .. }) = self.events.get(&handle) else {
            return Err(violation("use of a destroyed event"));
        };
        if self.context(context)?.id != context_id {
            return Err(violation(
                "use of an event from before a context reset, which crashes a real driver",
            ));
        }
        self.events.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    pub(crate) fn record(&mut self, event: usize, stream: usize) -> Outcome {
        if self.stream(stream)?.context != self.event(event)?.context {
            return Err(INVALID_HANDLE);
        }
        invalidate(self.blocking_captures(stream)?, CAPTURE_IMPLICIT)?;
        let number = self.next_number();
        self.event(event)?.state = EventState::Held(number);
        self.event(event)?.point = self.stream(stream)?.capture.clone();
        self.submit(stream, Operation::Record(event, number))
    }

    /// A frozen stream's event is not waited for.
    pub(crate) fn wait_for_event(&mut self, stream: usize, event: usize) -> Outcome {
        let fires_ns = if let EventState::Fires(at) = self.event(event)?.state { at } else { 0 };
        let waiting = self.stream(stream)?;
        waiting.busy_until = waiting.busy_until.max(fires_ns);
        self.event(event)?.point.clone().map_or(Ok(()), |point| self.join_capture(stream, point))
    }

    pub(crate) fn submit(&mut self, handle: usize, operation: Operation) -> Outcome {
        self.submit_at(clock::now(), handle, operation)
    }

    /// What waited in a frozen stream runs back to back, however slow this loop is.
    pub(crate) fn thaw(&mut self, handle: usize) -> Outcome {
        let now = clock::now();
        let held = self.stream(handle)?.held.take().unwrap_or_default();
        held.into_iter().try_for_each(|operation| self.submit_at(now, handle, operation))
    }

    fn submit_at(&mut self, now: u64, handle: usize, operation: Operation) -> Outcome {
        let anchor_delay_ns = self.anchor_delay_ns;
        let mark_ns = TICK_NS + self.kernels.mark_cost_ns;
        let stream = self.stream(handle)?;
        if stream.capture.is_some() {
            let stream_id = stream.id;
            return match operation {
                Operation::Work(ns) => self.add_node(handle, ns, None),
                Operation::Mark(mark) => self.add_node(handle, mark_ns, Some(mark)),
                Operation::Replay(_) => Err(INVALID_VALUE),
                Operation::Record(event, number) => {
                    self.settle(event, number, EventState::Captured(stream_id));
                    Ok(())
                }
            };
        }
        if let Some(held) = &mut stream.held {
            held.push(operation);
            return Ok(());
        }
        let starts = stream.busy_until.max(now + if stream.is_recorders { anchor_delay_ns } else { 0 });
        let ends = match operation {
            Operation::Work(ns) => starts + ns,
            Operation::Mark(mark) => {
                self.kernels.schedule(starts, mark);
                starts + mark_ns
            }
            Operation::Replay(graph) => self.replay(graph, starts),
            Operation::Record(event, number) => {
                self.settle(event, number, EventState::Fires(starts + TICK_NS));
                starts + TICK_NS
            }
        };
        self.stream(handle)?.busy_until = ends;
        Ok(())
    }

    /// Gives a record its outcome, unless a later record has replaced it.
    fn settle(&mut self, event: usize, number: u64, state: EventState) {
        if let Some(event) =
            self.events.get_mut(&event).filter(|event| event.state == EventState::Held(number))
        {
            event.state = state;
        }
    }

    pub(crate) fn query(&mut self, event: usize) -> Outcome {
        match self.event(event)?.state {
            EventState::Unrecorded => Ok(()),
            EventState::Fires(at) if at <= clock::now() => Ok(()),
            EventState::Fires(_) | EventState::Held(_) => Err(NOT_READY),
            EventState::Captured(id) => {
                let streams = self.streams.values_mut().filter(|stream| stream.id == id);
                invalidate(streams.filter_map(|stream| stream.capture.as_mut()), CAPTURED_EVENT)?;
                Err(INVALID_VALUE)
            }
        }
    }

    pub(crate) fn elapsed_ms(&mut self, start: usize, end: usize) -> Outcome<f32> {
        let context = self.event(start)?.context;
        let mut fired = |handle| {
            let event = self.event(handle)?;
            match event.state {
                _ if !event.is_timed || event.context != context => Err(INVALID_HANDLE),
                EventState::Unrecorded => Err(INVALID_HANDLE),
                EventState::Captured(_) => Err(INVALID_VALUE),
                EventState::Fires(at) if at <= clock::now() => Ok(at),
                EventState::Fires(_) | EventState::Held(_) => Err(NOT_READY),
            }
        };
        let start = fired(start)?;
        let end = fired(end)?;
        let drift_ppm = self.drift_ppm.get(&self.contexts[&context].device).copied().unwrap_or(0.0);
        let device_ns = (end as i64 - start as i64) as f64 * (1.0 + drift_ppm * 1e-6);
        Ok(((device_ns / TICK_NS as f64).round() * TICK_NS as f64 / 1e6) as f32)
    }
}
