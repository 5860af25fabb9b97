//! Captures, which turn what streams are given into graphs, and the replay of those.

use super::kernels::Mark;
use super::{Gpu, INVALID_VALUE, Operation};
use crate::outcome::{Outcome, violation};
use crate::thread::THREAD;

pub(crate) const CAPTURE_UNSUPPORTED: u32 = 900;
pub(crate) const CAPTURE_INVALIDATED: u32 = 901;
pub(crate) const CAPTURE_UNJOINED: u32 = 904;
pub(crate) const CAPTURE_IMPLICIT: u32 = 906;
pub(crate) const CAPTURED_EVENT: u32 = 907;

pub(crate) const GLOBAL_MODE: u32 = 0;
pub(crate) const RELAXED_MODE: u32 = 2;

/// A stream's part in a capture. A stream that waits for a captured event joins that event's capture.
#[derive(Clone)]
pub(crate) struct Capture {
    mode: u32,
    thread: u64,
    pub(crate) invalidated: bool,
    graph: usize,
    /// The nodes that the stream's next one will wait for.
    tails: Vec<usize>,
}

struct Node {
    after: Vec<usize>,
    duration_ns: u64,
    mark: Option<Mark>,
    /// It was taken out of a stream's dependencies, and so need not be joined.
    is_excused: bool,
}

/// Its nodes are in an order in which they can run.
#[derive(Default)]
pub(crate) struct Graph(Vec<Node>);

impl Gpu {
    pub(crate) fn begin_capture(&mut self, handle: usize, mode: u32) -> Outcome {
        let thread = THREAD.with(|thread| thread.number);
        let graph = self.graphs.len();
        self.stream(handle)?.capture =
            Some(Capture { mode, thread, invalidated: false, graph, tails: Vec::new() });
        self.graphs.push(Graph::default());
        Ok(())
    }

    /// Returns the graph's handle.
    pub(crate) fn end_capture(&mut self, handle: usize) -> Outcome<usize> {
        let Capture { graph, tails, mut invalidated, .. } =
            self.stream(handle)?.capture.take().ok_or(INVALID_VALUE)?;
        for stream in self.streams.values_mut() {
            invalidated |=
                stream.capture.take_if(|fork| fork.graph == graph).is_some_and(|fork| fork.invalidated);
        }
        if invalidated {
            return Err(CAPTURE_INVALIDATED);
        }
        // A kernel after a branch's join is enough to lose the whole capture.
        let nodes = &self.graphs[graph].0;
        let mut is_joined: Vec<_> = nodes.iter().map(|node| node.is_excused).collect();
        for &node in tails.iter().chain(nodes.iter().flat_map(|node| &node.after)) {
            is_joined[node] = true;
        }
        if is_joined.contains(&false) { Err(CAPTURE_UNJOINED) } else { Ok(graph + 1) }
    }

    /// Adds a kernel to the stream's capture.
    pub(crate) fn add_node(&mut self, handle: usize, duration_ns: u64, mark: Option<Mark>) -> Outcome {
        let graph = self.stream(handle)?.capture.as_ref().ok_or(INVALID_VALUE)?.graph;
        let node = self.graphs[graph].0.len();
        let capture = self.stream(handle)?.capture.as_mut().ok_or(INVALID_VALUE)?;
        let after = std::mem::replace(&mut capture.tails, vec![node]);
        self.graphs[graph].0.push(Node { after, duration_ns, mark, is_excused: false });
        Ok(())
    }

    /// The id of the stream's capture, and the nodes that its next one will wait for.
    pub(crate) fn capture_info(&mut self, handle: usize) -> Outcome<(u64, &[usize])> {
        let capture = self.stream(handle)?.capture.as_ref().ok_or(INVALID_VALUE)?;
        Ok((capture.graph as u64, &capture.tails))
    }

    pub(crate) fn set_dependencies(&mut self, handle: usize, nodes: Vec<usize>) -> Outcome {
        let capture = self.stream(handle)?.capture.as_mut().ok_or(INVALID_VALUE)?;
        let graph = capture.graph;
        let earlier = std::mem::replace(&mut capture.tails, nodes.clone());
        let graph = &mut self.graphs[graph].0;
        if nodes.iter().any(|&node| node >= graph.len()) {
            return Err(violation("a dependency on a node of another graph"));
        }
        for removed in earlier.into_iter().filter(|node| !nodes.contains(node)) {
            graph[removed].is_excused = true;
        }
        Ok(())
    }

    /// Has the stream wait for what a capturing stream had been given at some point.
    pub(crate) fn join_capture(&mut self, handle: usize, point: Capture) -> Outcome {
        match &mut self.stream(handle)?.capture {
            Some(capture) => capture.tails.extend(point.tails),
            idle => *idle = Some(point),
        }
        Ok(())
    }

    /// As a recorded event and a wait for it do, in a capture.
    pub(crate) fn wait_for_stream(&mut self, waiting: usize, other: usize) -> Outcome {
        let point = self.stream(other)?.capture.clone().ok_or(INVALID_VALUE)?;
        self.join_capture(waiting, point)
    }

    pub(crate) fn launch_graph(&mut self, graph: usize, stream: usize) -> Outcome {
        self.graphs.get(graph.wrapping_sub(1)).ok_or(INVALID_VALUE)?;
        self.submit(stream, Operation::Replay(graph - 1))
    }

    /// Runs each node as early as it can, and returns when the last one ends.
    pub(crate) fn replay(&mut self, graph: usize, start_ns: u64) -> u64 {
        let mut ends_ns: Vec<u64> = Vec::new();
        for node in &self.graphs[graph].0 {
            let ready_ns = node.after.iter().map(|&earlier| ends_ns[earlier]).fold(start_ns, u64::max);
            if let Some(mark) = node.mark {
                self.kernels.schedule(ready_ns, mark);
            }
            ends_ns.push(ready_ns + node.duration_ns);
        }
        ends_ns.into_iter().fold(start_ns, u64::max)
    }

    pub(crate) fn marks_in(&self, graph: usize) -> Outcome<usize> {
        let graph = self.graphs.get(graph.wrapping_sub(1)).ok_or(INVALID_VALUE)?;
        Ok(graph.0.iter().filter(|node| node.mark.is_some()).count())
    }

    /// The captures that make this stream unusable, if it is a legacy stream.
    pub(crate) fn blocking_captures(&mut self, handle: usize) -> Outcome<Vec<&mut Capture>> {
        let stream = self.stream(handle)?;
        let legacy_of = stream.is_legacy.then_some(stream.context);
        let blocking = self
            .streams
            .values_mut()
            .filter(|stream| stream.is_blocking && Some(stream.context) == legacy_of);
        Ok(blocking.filter_map(|stream| stream.capture.as_mut()).collect())
    }

    /// Refuses a potentially unsafe call, and breaks the captures that forbid it.
    pub(crate) fn forbid_during_capture(&mut self) -> Outcome {
        let (thread, mode) = THREAD.with(|thread| (thread.number, thread.capture_mode.get()));
        self.break_captures(|capture| match capture.thread == thread {
            true => capture.mode != RELAXED_MODE && mode != RELAXED_MODE,
            false => capture.mode == GLOBAL_MODE && mode == GLOBAL_MODE,
        })
    }

    /// Loading a module or pinning memory may wait for the context, so no mode excuses the capturing thread.
    pub(crate) fn forbid_allocation_during_capture(&mut self) -> Outcome {
        let thread = THREAD.with(|thread| thread.number);
        self.break_captures(|capture| capture.thread == thread)?;
        self.forbid_during_capture()
    }

    fn break_captures(&mut self, is_broken: impl Fn(&Capture) -> bool) -> Outcome {
        let captures = self.streams.values_mut().filter_map(|stream| stream.capture.as_mut());
        invalidate(captures.filter(|capture| is_broken(capture)), CAPTURE_UNSUPPORTED)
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
