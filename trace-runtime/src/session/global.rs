//! The recorder that `PREFILL_TRACE=1` turns on, and the switch that every probe tests first.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use super::announce;
use super::recorder::RecorderState;
use crate::settings::{self, Mode};
use crate::sys::warning::warn;

const UNDECIDED: u8 = 0;
const INACTIVE: u8 = 1;
const ACTIVE: u8 = 2;
static SWITCH: AtomicU8 = AtomicU8::new(UNDECIDED);
static RECORDER: OnceLock<Option<Arc<RecorderState>>> = OnceLock::new();

/// Whether this process has any recorder. If it has none, this load is all that a span costs.
#[inline]
pub fn is_active() -> bool {
    #[cold]
    fn decide() -> bool {
        recorder();
        SWITCH.compare_exchange(UNDECIDED, INACTIVE, SeqCst, SeqCst) == Err(ACTIVE)
    }
    match SWITCH.load(Relaxed) {
        INACTIVE => false,
        ACTIVE => true,
        _ => decide(),
    }
}

pub(crate) fn set_active() {
    SWITCH.store(ACTIVE, SeqCst);
}

/// Whether the global recorder is in serve mode, where nothing of ours may fail the engine.
pub fn is_serving() -> bool {
    recorder().is_some_and(|recorder| recorder.settings.mode == Mode::Serve)
}

/// `None` if tracing is off. The first call reads the settings for good.
pub(crate) fn recorder() -> Option<&'static Arc<RecorderState>> {
    RECORDER.get_or_init(start).as_ref()
}

fn start() -> Option<Arc<RecorderState>> {
    let settings = settings::of_global_recorder().unwrap_or_else(|error| {
        warn(format_args!("not recording: {error}"));
        None
    });
    let provisional = announce::take_provisional_recorder(settings.as_ref());
    let settings = settings?;
    settings.warn_of_unused_variables();
    set_active();
    Some(provisional.unwrap_or_else(|| RecorderState::new(settings)))
}

/// Whether the settings have been read for good.
pub(super) fn is_decided() -> bool {
    RECORDER.get().is_some()
}

/// The recorder, without starting it.
pub(super) fn recorder_if_started() -> Option<&'static Arc<RecorderState>> {
    RECORDER.get()?.as_ref()
}
