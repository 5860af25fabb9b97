//! What else happened on the host while a chunk ran, and since the one before. It is the difference between
//! readings of counters, at the chunk's start and at its end.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::format::field::Value;
use crate::format::schema::key;
use crate::sys::thread::thread_number;
use crate::sys::thread_usage::{ThreadUsage, cpu_ns_of};

/// Each costs a system call in every reading.
const MAX_INTERPRETER_THREADS: usize = 16;

/// What only the engine's language can count. The counts are the process's.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Counter {
    GcNs,
    CompileNs,
    AllocRetries,
    DeviceAllocs,
    DeviceFrees,
}

const COUNTERS: usize = Counter::DeviceFrees as usize + 1;

static COUNTS: [AtomicU64; COUNTERS] = [const { AtomicU64::new(0) }; COUNTERS];
/// The first 0 ends the list. There is no lock, which a fork could leave held.
static INTERPRETER_THREADS: [AtomicU32; MAX_INTERPRETER_THREADS] =
    [const { AtomicU32::new(0) }; MAX_INTERPRETER_THREADS];

/// Adds to a counter.
pub fn count(counter: Counter, amount: u64) {
    COUNTS[counter as usize].fetch_add(amount, Relaxed);
}

/// Names, by their kernel ids, the threads that share an interpreter lock with the one that opens chunks.
pub fn set_other_interpreter_threads(ids: impl Iterator<Item = u32>) {
    for (slot, id) in INTERPRETER_THREADS.iter().zip(ids.chain([0])) {
        slot.store(id, Relaxed);
    }
}

#[derive(Clone)]
pub(crate) struct Reading {
    thread: u32,
    usage: ThreadUsage,
    counts: [u64; COUNTERS],
    /// The id and CPU time of each.
    other_threads: SmallVec<[(u32, u64); MAX_INTERPRETER_THREADS]>,
    /// How many of the rank's steps have had no rows, such as those that only decode.
    unrecorded_steps: u64,
}

impl Reading {
    /// At a chunk's end, `start` is the reading from its start.
    pub(crate) fn now(unrecorded_steps: u64, start: Option<&Self>) -> Self {
        let usage = ThreadUsage::now();
        // A thread that never slept never waited for the lock.
        let has_slept = start.is_none_or(|start| start.usage.voluntary_switches != usage.voluntary_switches);
        let ids =
            INTERPRETER_THREADS.iter().map(|id| id.load(Relaxed)).take_while(|&id| has_slept && id != 0);
        Self {
            thread: thread_number(),
            usage,
            counts: COUNTS.each_ref().map(|count| count.load(Relaxed)),
            other_threads: ids.filter_map(|id| Some((id, cpu_ns_of(id)?))).collect(),
            unrecorded_steps,
        }
    }
}

struct Interval<'a> {
    from: &'a Reading,
    to: &'a Reading,
}

impl Interval<'_> {
    fn usage(&self, figure: fn(&ThreadUsage) -> Option<u64>) -> Option<u64> {
        let is_one_thread = self.from.thread == self.to.thread;
        figure(&self.to.usage)?.checked_sub(figure(&self.from.usage)?).filter(|_| is_one_thread)
    }

    /// `None` if it did not move, since it may be that nothing counts it.
    fn count(&self, counter: Counter) -> Option<u64> {
        let [from, to] = [self.from, self.to].map(|reading| reading.counts[counter as usize]);
        to.checked_sub(from).filter(|&amount| amount > 0)
    }

    /// Of those that are in both readings.
    fn other_threads_cpu_ns(&self) -> Option<u64> {
        let used_ns = |&(id, to_ns): &(u32, u64)| {
            let (_, from_ns) = self.from.other_threads.iter().find(|(other, _)| *other == id)?;
            to_ns.checked_sub(*from_ns)
        };
        self.to.other_threads.iter().filter_map(used_ns).reduce(u64::saturating_add)
    }
}

/// Gives `add` the keys of a chunk's `trace.chunk` row. `previous_end` is that of the rank's chunk before.
pub(crate) fn describe(
    previous_end: Option<&Reading>,
    start: &Reading,
    end: &Reading,
    mut add: impl FnMut(&'static str, Value<'_>),
) {
    let milliseconds = |ns: Option<u64>| ns.map(|ns| Value::Float((ns / 1000) as f64 / 1e3));
    let number = |count: Option<u64>| count.map(Value::Unsigned);
    let mut add_if_known = |name, value: Option<Value<'_>>| {
        if let Some(value) = value {
            add(name, value);
        }
    };
    let chunk = Interval { from: start, to: end };
    add_if_known(key::CPU_MS, milliseconds(chunk.usage(|usage| usage.cpu_ns)));
    add_if_known(key::RUN_QUEUE_MS, milliseconds(chunk.usage(|usage| usage.run_queue_ns)));
    add_if_known(key::VOLUNTARY_SWITCHES, number(chunk.usage(|usage| usage.voluntary_switches)));
    add_if_known(key::INVOLUNTARY_SWITCHES, number(chunk.usage(|usage| usage.involuntary_switches)));
    add_if_known(key::OTHER_THREADS_CPU_MS, milliseconds(chunk.other_threads_cpu_ns()));
    add_if_known(key::GC_MS, milliseconds(chunk.count(Counter::GcNs)));
    add_if_known(key::COMPILE_MS, milliseconds(chunk.count(Counter::CompileNs)));
    add_if_known(key::ALLOC_RETRIES, number(chunk.count(Counter::AllocRetries)));
    add_if_known(key::DEVICE_ALLOCS, number(chunk.count(Counter::DeviceAllocs)));
    add_if_known(key::DEVICE_FREES, number(chunk.count(Counter::DeviceFrees)));

    let Some(previous_end) = previous_end else { return };
    let before = Interval { from: previous_end, to: start };
    add_if_known(
        key::STEPS_BEFORE,
        number(start.unrecorded_steps.checked_sub(previous_end.unrecorded_steps)),
    );
    add_if_known(key::RUN_QUEUE_BEFORE_MS, milliseconds(before.usage(|usage| usage.run_queue_ns)));
    add_if_known(key::GC_BEFORE_MS, milliseconds(before.count(Counter::GcNs)));
    add_if_known(key::COMPILE_BEFORE_MS, milliseconds(before.count(Counter::CompileNs)));
}
