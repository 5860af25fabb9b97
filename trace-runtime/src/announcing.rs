//! Makes a process visible before its first step.
//!
//! A program may still change the `PREFILL_TRACE_*` variables until its first probe. So nothing here
//! reads them for good, and what was opened under other settings is deleted again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::drain::starting;
use crate::recorder::{self, Core};
use crate::registry;
use crate::settings::{self, Settings};

static HAS_OWN_RECORDER: AtomicBool = AtomicBool::new(false);

/// Shows this process to `watch` as starting, if tracing is on. It need not turn out to be a rank.
pub fn announce_process() {
    let Ok(Some(settings)) = settings::of_global_recorder() else { return };
    let placement = {
        let declared = &registry::lock().declared;
        declared.placement(settings.rank.unwrap_or(declared.rank()), declared.rank())
    };
    recorder::close_at_exit_once();
    starting::show(settings, placement);
}

/// Opens the calling rank's trace, if tracing is on.
pub(crate) fn announce_rank() {
    if HAS_OWN_RECORDER.load(SeqCst) {
        return;
    }
    let registry = &mut *registry::lock();
    let core = match recorder::decided_global() {
        Some(global) => global.cloned(),
        None => {
            if registry.early.is_none() {
                registry.early = settings::of_global_recorder().ok().flatten().map(Core::new);
            }
            registry.early.clone()
        }
    };
    if let Some(core) = core {
        registry::find_or_open(registry, &core);
    }
}

/// The recorder that ranks were announced on, if it has the settings that hold now.
pub(crate) fn take_early_recorder(settings: Option<&Settings>) -> Option<Arc<Core>> {
    let early = registry::lock().early.take()?;
    if Some(&early.settings) == settings {
        return Some(early);
    }
    registry::discard_unused_lanes_of(&early);
    None
}

/// A program that makes its own recorder sets its ranks for that one.
pub(crate) fn yield_to_own_recorder() {
    HAS_OWN_RECORDER.store(true, SeqCst);
    take_early_recorder(None);
    if let Some(global) = recorder::started_global() {
        registry::discard_unused_lanes_of(global);
    }
}
