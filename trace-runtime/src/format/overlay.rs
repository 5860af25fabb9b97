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

/// The `reason` of a `trace.skip` row, for a probe that was reached while its stream was being captured.
pub(crate) const GRAPH_CAPTURE: &str = "graph_capture";

/// Each phase, with its reason. Nothing blocks on this lock, since a fork may have left it held.
static SKIPPED: Mutex<Vec<(String, &str)>> = Mutex::new(Vec::new());
/// Phases may be computed, so there may be no end of them.
const MAX_SKIPPED: usize = 1024;

/// Says that a compiler traced through a probe and left it out.
pub fn declare_compiled_away(phase: &str) {
    declare_skipped(phase, "torch_compile");
}

/// Says that a probe could not leave its marks in a graph.
pub(crate) fn declare_skipped_in_capture(phase: &str) {
    declare_skipped(phase, GRAPH_CAPTURE);
}

/// This happens during warm-up, before any file is open, so every writer reads the list for itself.
fn declare_skipped(phase: &str, reason: &'static str) {
    Deadline::after(Duration::from_millis(100)).wait_for(|| {
        let Ok(mut skipped) = SKIPPED.try_lock() else { return false };
        let is_known = skipped.iter().any(|known| known.0 == phase && known.1 == reason);
        if !is_known && skipped.len() < MAX_SKIPPED {
            skipped.push((phase.into(), reason));
        }
        true
    });
}

/// The phases and reasons that were declared after the first `known` ones.
pub(crate) fn skipped_after(known: usize) -> Vec<(String, &'static str)> {
    SKIPPED.try_lock().map(|skipped| skipped[known..].to_vec()).unwrap_or_default()
}

pub(crate) fn current() -> Option<&'static Overlay> {
    if let Some((hash, probes, unfit)) = super::built_in::OVERLAY {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        declare_overlay(hash, owned(probes), owned(unfit));
    }
    OVERLAY.get()
}
