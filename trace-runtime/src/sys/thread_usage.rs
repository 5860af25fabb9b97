//! What the kernel has counted for a thread.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;

use super::fork::Generation;

/// The calling thread's totals since it started. What the kernel does not tell is `None`.
#[derive(Clone, Copy)]
pub(crate) struct ThreadUsage {
    pub(crate) cpu_ns: Option<u64>,
    /// How long it was ready to run, and had no CPU.
    pub(crate) run_queue_ns: Option<u64>,
    pub(crate) voluntary_switches: Option<u64>,
    pub(crate) involuntary_switches: Option<u64>,
}

impl ThreadUsage {
    pub(crate) fn now() -> Self {
        let mut usage = MaybeUninit::<libc::rusage>::uninit();
        // SAFETY: the call fills `usage` in if it succeeds.
        let usage = unsafe {
            (libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()) == 0).then(|| usage.assume_init())
        };
        Self {
            // `rusage` has CPU times too, but only as of the last tick.
            cpu_ns: read_clock(libc::CLOCK_THREAD_CPUTIME_ID),
            run_queue_ns: usage.and_then(|usage| run_queue_ns(usage.ru_nvcsw + usage.ru_nivcsw)),
            voluntary_switches: usage.map(|usage| usage.ru_nvcsw as u64),
            involuntary_switches: usage.map(|usage| usage.ru_nivcsw as u64),
        }
    }
}

/// The CPU time of the thread of this process that has this kernel id. `None` if it has ended.
pub(crate) fn cpu_ns_of(thread_id: u32) -> Option<u64> {
    // How Linux numbers a thread's clock. `pthread_getcpuclockid` would crash on a thread that has ended.
    const THREAD_SCHEDULER_CLOCK: libc::clockid_t = 6;
    read_clock(!(thread_id as libc::clockid_t) << 3 | THREAD_SCHEDULER_CLOCK)
}

fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// A thread waits for a CPU only after it was switched out, so until the next switch the last answer holds.
fn run_queue_ns(switches: libc::c_long) -> Option<u64> {
    thread_local! {
        static LAST: Cell<Option<(Generation, libc::c_long, u64)>> = const { Cell::new(None) };
    }
    if let Some((generation, earlier_switches, ns)) = LAST.get()
        && (generation, earlier_switches) == (Generation::current(), switches)
    {
        return Some(ns);
    }
    read_run_queue_ns().inspect(|&ns| LAST.set(Some((Generation::current(), switches, ns))))
}

fn read_run_queue_ns() -> Option<u64> {
    thread_local! {
        /// Opening costs several times as much as reading. A forked child would read its parent's.
        static SCHEDSTAT: RefCell<Option<(Generation, Option<File>)>> = const { RefCell::new(None) };
    }
    let read = |opened: &RefCell<Option<(Generation, Option<File>)>>| {
        let mut opened = opened.try_borrow_mut().ok()?;
        if let Some(inherited) = opened.take_if(|(generation, _)| *generation != Generation::current()) {
            // The child may have closed its number, and given it to another file.
            std::mem::forget(inherited);
        }
        let open = || (Generation::current(), File::open("/proc/thread-self/schedstat").ok());
        let mut line = [0; 64];
        let length = opened.get_or_insert_with(open).1.as_ref()?.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()
    };
    SCHEDSTAT.try_with(read).ok()?
}
