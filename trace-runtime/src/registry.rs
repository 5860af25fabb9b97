//! The process's open lanes, and what happens to them at a fork and at exit.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::lane::Lane;
use crate::os::{self, monotonic_ns};
use crate::placement::Declared;
use crate::recorder::{self, Core};
use crate::step::Step;
use crate::worker::Deadline;

/// Closing waits this long for the GPU, then for the pollers, then for the disk, each counted from
/// its start. Exit is thus delayed by less than two seconds.
const CLOSE_WAITS_MS: [u64; 3] = [1000, 1100, 1700];

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) declared: Declared,
    /// Each lane, by the step that stands for "outside any chunk".
    lanes: Vec<Arc<Step>>,
}

/// A pointer, so that a forked child can walk away from a lock that another thread held.
static REGISTRY: AtomicPtr<Mutex<Registry>> = AtomicPtr::new(ptr::null_mut());
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between this process and the one that first recorded.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub(crate) fn lock() -> MutexGuard<'static, Registry> {
    if REGISTRY.load(Acquire).is_null() {
        watch_for_forks();
        let fresh = Box::into_raw(Box::default());
        // Losing this race leaks one empty registry.
        let _ = REGISTRY.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire);
    }
    // SAFETY: it came from `Box::into_raw`, and is never freed.
    os::lock(unsafe { &*REGISTRY.load(Acquire) })
}

fn watch_for_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        REGISTRY.store(ptr::null_mut(), Release);
        recorder::forget_parent();
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, SeqCst) {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Has everything closed at exit. Handlers run last first, so calling this again once CUDA is up
/// puts the close ahead of the driver's own teardown.
pub(crate) fn close_at_exit() {
    extern "C" fn at_exit() {
        close_all();
    }
    watch_for_forks();
    // SAFETY: the handler is a plain function, and may run more than once.
    unsafe { libc::atexit(at_exit) };
}

/// The calling thread's lane in this recorder, opened on first use.
pub(crate) fn lane_of(core: &Arc<Core>) -> Option<Arc<Step>> {
    let mut registry = lock();
    if core.is_closed() {
        return None;
    }
    let rank = core.settings.rank.unwrap_or_else(|| registry.declared.rank());
    let is_it = |lane: &Lane| Arc::ptr_eq(&lane.core, core) && lane.placement.rank == rank;
    if let Some(outside) = registry.lanes.iter().find(|outside| is_it(&outside.lane)) {
        return Some(outside.clone());
    }
    let lane = Lane::open(core.clone(), registry.declared.placement(rank)).inspect_err(|error| {
        os::warn(format_args!("not recording: cannot start the writer: {error}"));
        core.close();
    });
    let outside = Step::outside(lane.ok()?);
    registry.lanes.push(outside.clone());
    Some(outside)
}

/// The lanes of one recorder, or of all.
fn lanes(core: Option<&Arc<Core>>) -> Vec<Arc<Lane>> {
    let registry = lock();
    let all = registry.lanes.iter().map(|outside| &outside.lane);
    all.filter(|lane| core.is_none_or(|core| Arc::ptr_eq(&lane.core, core))).cloned().collect()
}

pub(crate) fn flush(core: Option<&Arc<Core>>, timeout: Duration) -> bool {
    let (now, deadline) = (monotonic_ns(), Deadline::after(timeout));
    lanes(core).iter().filter(|lane| !lane.flush(now, deadline)).count() == 0
}

/// Closes a recorder that the engine has dropped, and frees its CUDA events.
pub(crate) fn close(core: &Arc<Core>) {
    core.close();
    let lanes = lanes(Some(core));
    lanes.iter().for_each(|lane| lane.cuda.free_handles_on_stop());
    close_lanes(&lanes);
}

/// Closes every file, as a normal exit does. Nothing is recorded afterwards.
pub fn close_all() {
    if let Some(core) = recorder::started_global() {
        core.close();
    }
    let lanes = lanes(None);
    lanes.iter().for_each(|lane| lane.core.close());
    close_lanes(&lanes);
}

fn close_lanes(lanes: &[Arc<Lane>]) {
    let now = monotonic_ns();
    let [gpu, pollers, disk] = CLOSE_WAITS_MS.map(|ms| Deadline::after(Duration::from_millis(ms)));
    for lane in lanes {
        lane.cuda.await_spans_ended_by(now, gpu);
    }
    lanes.iter().for_each(|lane| lane.cuda.stop(pollers));
    lanes.iter().for_each(|lane| lane.stop());
    for lane in lanes {
        if !disk.wait_for(|| lane.writer.is_finished()) {
            let dir = lane.core.settings.dir.display();
            lane.fail_writing(format_args!("writing to {dir} is stuck, so the trace has no end"));
        }
    }
    lock().lanes.retain(|outside| !lanes.iter().any(|lane| Arc::ptr_eq(lane, &outside.lane)));
}
