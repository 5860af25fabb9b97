//! Makes a process visible before its first step.
//!
//! A program may still change the `PREFILL_TRACE_*` variables until its first probe. So its ranks are
//! opened on a provisional recorder, and deleted again if the settings turn out to be others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::recorder::RecorderState;
use super::{global, registry, shutdown};
use crate::settings::{self, Settings};
use crate::writer::start_marker;

static HAS_OWN_RECORDER: AtomicBool = AtomicBool::new(false);

/// Shows this process to `watch` as starting, if tracing is on. It need not turn out to be a rank.
pub fn announce_process() {
    let Ok(Some(settings)) = settings::of_global_recorder() else { return };
    let placement = registry::lock().declared.own_placement(settings.rank);
    shutdown::close_at_exit_once();
    start_marker::create(settings, placement);
}

/// Opens the calling rank's trace, if tracing is on.
pub(crate) fn announce_rank() {
    if HAS_OWN_RECORDER.load(SeqCst) {
        return;
    }
    let mut registry = registry::lock();
    let recorder = if global::is_decided() {
        global::recorder_if_started().cloned()
    } else {
        if registry.provisional.is_none() {
            registry.provisional = settings::of_global_recorder().ok().flatten().map(RecorderState::new);
        }
        registry.provisional.clone()
    };
    if let Some(recorder) = recorder {
        registry.find_or_open(&recorder);
    }
}

/// The provisional recorder, if it has these settings. Otherwise it is discarded.
pub(super) fn take_provisional_recorder(settings: Option<&Settings>) -> Option<Arc<RecorderState>> {
    let provisional = registry::lock().provisional.take()?;
    if Some(&provisional.settings) == settings {
        return Some(provisional);
    }
    registry::lock().discard_unused_sessions_of(&provisional);
    None
}

/// A program that makes its own recorder sets its ranks for that one.
pub(crate) fn yield_to_own_recorder() {
    HAS_OWN_RECORDER.store(true, SeqCst);
    take_provisional_recorder(None);
    if let Some(global) = global::recorder_if_started() {
        registry::lock().discard_unused_sessions_of(global);
    }
}
