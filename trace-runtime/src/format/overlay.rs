//! Which overlay the running engine was instrumented by, and which of its probes cannot fire.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use crate::sys::wait::Deadline;
use crate::sys::warning::WarnOnce;

pub(crate) struct Overlay {
    pub(crate) hash: String,
    pub(crate) probes: Vec<String>,
    /// The recipe's entries that found no place in this release of the engine.
    pub(crate) unfit: Vec<String>,
}

static OVERLAY: OnceLock<Overlay> = OnceLock::new();

/// Names the overlay for `trace.open`. Each instrumented Python file calls this when imported.
pub fn declare_overlay(hash: &str, probes: Vec<String>, unfit: Vec<String>) {
    static MIXED: WarnOnce = WarnOnce::new();
    let first = &OVERLAY.get_or_init(|| Overlay { hash: hash.into(), probes, unfit }).hash;
    if first != hash {
        MIXED.warn(format_args!(
            "this process runs files of two overlays, {first} and {hash}, and the trace names only \
             the first; build one overlay from a recipe that extends both"
        ));
    }
}

/// Nothing blocks on this lock, since a fork may have left it held.
static COMPILED_AWAY: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Says that a compiler traced through a probe and left it out. That happens during warm-up,
/// before any file is open, so every writer reads the list for itself.
pub fn declare_compiled_away(phase: &str) {
    Deadline::after(Duration::from_millis(100)).wait_for(|| {
        let Ok(mut phases) = COMPILED_AWAY.try_lock() else { return false };
        if !phases.iter().any(|known| known == phase) {
            phases.push(phase.into());
        }
        true
    });
}

/// The phases that were declared after the first `known` ones.
pub(crate) fn compiled_away_after(known: usize) -> Vec<String> {
    COMPILED_AWAY.try_lock().map(|phases| phases[known..].to_vec()).unwrap_or_default()
}

pub(crate) fn current() -> Option<&'static Overlay> {
    if let Some((hash, probes, unfit)) = super::built_in::OVERLAY {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        declare_overlay(hash, owned(probes), owned(unfit));
    }
    OVERLAY.get()
}
