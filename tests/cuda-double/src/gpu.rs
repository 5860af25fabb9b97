//! The simulated devices: contexts, streams with timelines, events and captures.

use std::collections::{BTreeMap, BTreeSet};

use crate::clock;
use crate::outcome::{INVALID_HANDLE, Outcome, violation};
use crate::thread::THREAD;

pub(crate) const INVALID_VALUE: u32 = 1;
pub(crate) const INVALID_CONTEXT: u32 = 201;
pub(crate) const NOT_READY: u32 = 600;
pub(crate) const CONTEXT_DESTROYED: u32 = 709;
pub(crate) const CAPTURE_UNSUPPORTED: u32 = 900;
pub(crate) const CAPTURE_INVALIDATED: u32 = 901;
pub(crate) const CAPTURE_IMPLICIT: u32 = 906;
pub(crate) const CAPTURED_EVENT: u32 = 907;

pub(crate) const GLOBAL_MODE: u32 = 0;
pub(crate) const RELAXED_MODE: u32 = 2;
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
    /// An event, and which of its records this is.
    Record(usize, u64),
}

pub(crate) struct Capture {
    mode: u32,
    thread: u64,
    pub(crate) invalidated: bool,
    pub(crate) work_ns: u64,
}

#[derive(Default)]
pub(crate) struct Stream {
    pub(crate) id: u64,
    pub(crate) context: usize,
    is_legacy: bool,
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
}

#[derive(Default)]
pub(crate) struct Gpu {
    last_number: u64,
    pub(crate) contexts: BTreeMap<usize, Context>,
    pub(crate) primary: BTreeMap<i32, (usize, u32)>,
    pub(crate) streams: BTreeMap<usize, Stream>,
    pub(crate) events: BTreeMap<usize, Event>,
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

    /// The captures that make this stream unusable, if it is a legacy stream.
    pub(crate) fn blocking_captures(&mut self, handle: usize) -> Outcome<Vec<&mut Capture>> {
        let &mut Stream { is_legacy, context, .. } = self.stream(handle)?;
        let blocks = |stream: &&mut Stream| is_legacy && stream.is_blocking && stream.context == context;
        Ok(self.streams.values_mut().filter(blocks).filter_map(|stream| stream.capture.as_mut()).collect())
    }

    pub(crate) fn begin_capture(&mut self, handle: usize, mode: u32) -> Outcome {
        let thread = THREAD.with(|thread| thread.number);
        self.stream(handle)?.capture = Some(Capture { mode, thread, invalidated: false, work_ns: 0 });
        Ok(())
    }

    /// Returns how long the graph takes to replay.
    pub(crate) fn end_capture(&mut self, handle: usize) -> Outcome<u64> {
        let capture = self.stream(handle)?.capture.take().ok_or(INVALID_VALUE)?;
        if capture.invalidated { Err(CAPTURE_INVALIDATED) } else { Ok(capture.work_ns) }
    }

    /// Refuses a potentially unsafe call, and breaks the captures that forbid it.
    pub(crate) fn forbid_during_capture(&mut self) -> Outcome {
        let (thread, mode) = THREAD.with(|thread| (thread.number, thread.capture_mode.get()));
        let forbids = |capture: &&mut Capture| match capture.thread == thread {
            true => capture.mode != RELAXED_MODE && mode != RELAXED_MODE,
            false => capture.mode == GLOBAL_MODE && mode == GLOBAL_MODE,
        };
        let captures = self.streams.values_mut().filter_map(|stream| stream.capture.as_mut());
        invalidate(captures.filter(forbids), CAPTURE_UNSUPPORTED)
    }

    pub(crate) fn create_event(&mut self, is_timed: bool) -> Outcome<usize> {
        let context = self.current()?;
        let context_id = self.contexts[&context].id;
        let handle = 0x100_0000 + self.next_number() as usize * 16;
        self.events.insert(handle, Event { context, context_id, is_timed, state: EventState::Unrecorded });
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
        self.submit(stream, Operation::Record(event, number))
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
        let stream = self.stream(handle)?;
        let starts = stream.busy_until.max(now + if stream.is_recorders { anchor_delay_ns } else { 0 });
        let (event, number, state) = match (operation, &mut stream.capture, &mut stream.held) {
            (Operation::Work(ns), Some(capture), _) => {
                capture.work_ns += ns;
                return Ok(());
            }
            (Operation::Record(event, number), Some(_), _) => {
                (event, number, EventState::Captured(stream.id))
            }
            (operation, None, Some(held)) => {
                held.push(operation);
                return Ok(());
            }
            (Operation::Work(ns), None, None) => {
                stream.busy_until = starts + ns;
                return Ok(());
            }
            (Operation::Record(event, number), None, None) => {
                stream.busy_until = starts + TICK_NS;
                (event, number, EventState::Fires(stream.busy_until))
            }
        };
        // A later record replaces this one.
        if let Some(event) =
            self.events.get_mut(&event).filter(|event| event.state == EventState::Held(number))
        {
            event.state = state;
        }
        Ok(())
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

/// Breaks these captures, and fails with `code` if there are any.
pub(crate) fn invalidate<'a>(captures: impl IntoIterator<Item = &'a mut Capture>, code: u32) -> Outcome {
    let broken = captures.into_iter().map(|capture| capture.invalidated = true).count();
    if broken == 0 {
        return Ok(());
    }
    if !THREAD.with(|thread| thread.is_engine.get()) {
        violation("a call that broke a graph capture");
    }
    Err(code)
}
