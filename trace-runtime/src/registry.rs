//! The process's open lanes, and what happens to them at a fork and at exit.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::drain::starting;
use crate::lane::Lane;
use crate::os::{self, monotonic_ns};
use crate::placement::{self, Declared};
use crate::recorder::{self, Core};
use crate::step::Step;
use crate::worker::Deadline;

/// Closing waits this long for the GPU, then for the pollers, then for the disk, each counted from
/// its start. Exit is thus delayed by less than two seconds.
const CLOSE_WAITS_MS: [u64; 3] = [1000, 1100, 1700];

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) declared: Declared,
    lanes: Vec<Registered>,
    /// Stands in for the global recorder until the first probe has read the settings for good.
    pub(crate) early: Option<Arc<Core>>,
}

struct Registered {
    /// The step that stands for "outside any chunk".
    outside: Arc<Step>,
    declared_rank: u32,
    /// The thread whose own `set_rank` chose the rank. `None` if it is the process's default.
    chosen_by: Option<u32>,
}

impl Registered {
    fn lane(&self) -> &Arc<Lane> {
        &self.outside.lane
    }
}

impl Registry {
    fn discard_unused(&mut self, is_obsolete: impl Fn(&Registered) -> bool) {
        for obsolete in self.lanes.extract_if(.., |known| !known.lane().has_recorded() && is_obsolete(known))
        {
            obsolete.lane().discard();
        }
    }

    /// A rank's file is opened early, so the calling thread may have had another rank then.
    fn discard_lanes_of_earlier_ranks(&mut self, core: &Arc<Core>) {
        let default_rank = self.declared.default_rank();
        let caller = placement::thread_with_own_rank();
        self.discard_unused(|known| {
            let is_abandoned = match known.chosen_by {
                // One thread may also drive several ranks in turn.
                Some(_) => known.chosen_by == caller && known.lane().activity.steps_entered() == 0,
                None => known.declared_rank != default_rank,
            };
            is_abandoned && Arc::ptr_eq(&known.lane().core, core)
        });
    }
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

/// Changes what the process has been told, also for the lanes that are open already.
pub(crate) fn declare(change: impl FnOnce(&mut Declared)) {
    let Registry { declared, lanes, .. } = &mut *lock();
    change(declared);
    for known in lanes {
        known.lane().set_placement(declared.placement(known.lane().rank, known.declared_rank));
    }
}

/// The calling thread's lane in this recorder, for a step or a span.
pub(crate) fn lane_of(core: &Arc<Core>) -> Option<Arc<Step>> {
    let mut registry = lock();
    registry.declared.settle();
    find_or_open(&mut registry, core)
}

/// The same, unless it has stopped.
pub(crate) fn live_lane_of(core: &Arc<Core>) -> Option<Arc<Lane>> {
    lane_of(core).map(|outside| outside.lane.clone()).filter(|lane| !lane.is_stopped())
}

pub(crate) fn find_or_open(registry: &mut Registry, core: &Arc<Core>) -> Option<Arc<Step>> {
    if core.is_closed() {
        return None;
    }
    let declared_rank = registry.declared.rank();
    let rank = core.settings.rank.unwrap_or(declared_rank);
    let is_it = |lane: &Lane| Arc::ptr_eq(&lane.core, core) && lane.rank == rank;
    let placement = || registry.declared.placement(rank, declared_rank);
    if let Some(known) = registry.lanes.iter_mut().find(|known| is_it(known.lane())) {
        if known.declared_rank != declared_rank && !known.lane().has_recorded() {
            known.declared_rank = declared_rank;
            known.lane().set_placement(placement());
        }
        known.chosen_by = known.chosen_by.or_else(placement::thread_with_own_rank);
        return Some(known.outside.clone());
    }
    let placement = placement();
    registry.discard_lanes_of_earlier_ranks(core);
    let lane = Lane::open(core.clone(), placement).inspect_err(|error| {
        os::warn(format_args!("not recording: cannot start the writer: {error}"));
        core.close();
    });
    let outside = Step::outside(lane.ok()?);
    let chosen_by = placement::thread_with_own_rank();
    registry.lanes.push(Registered { outside: outside.clone(), declared_rank, chosen_by });
    Some(outside)
}

/// Deletes the traces that a recorder opened early, and that no step has used.
pub(crate) fn discard_unused_lanes_of(core: &Arc<Core>) {
    lock().discard_unused(|known| {
        Arc::ptr_eq(&known.lane().core, core) && known.lane().activity.steps_entered() == 0
    });
}

/// The lanes of one recorder, or of all.
fn lanes(core: Option<&Arc<Core>>) -> Vec<Arc<Lane>> {
    let registry = lock();
    let all = registry.lanes.iter().map(Registered::lane);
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
    starting::withdraw_at_exit();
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
    lock().lanes.retain(|known| !lanes.iter().any(|lane| Arc::ptr_eq(lane, known.lane())));
}
