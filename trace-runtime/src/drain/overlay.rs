//! Which overlay the running engine was instrumented by.

use std::sync::OnceLock;

use crate::os::WarnOnce;

pub(super) struct Overlay {
    pub(super) hash: String,
    pub(super) probes: Vec<String>,
}

static OVERLAY: OnceLock<Overlay> = OnceLock::new();

/// Names the overlay for `trace.open`. Each instrumented Python file calls this when imported.
pub fn declare_overlay(hash: &str, probes: Vec<String>) {
    static MIXED: WarnOnce = WarnOnce::new();
    let first = &OVERLAY.get_or_init(|| Overlay { hash: hash.into(), probes }).hash;
    if first != hash {
        MIXED.warn(format_args!(
            "this process runs files of two overlays, {first} and {hash}, and the trace names only \
             the first; build one overlay from a recipe that extends both"
        ));
    }
}

pub(super) fn current() -> Option<&'static Overlay> {
    // The copy of this crate in a Rust overlay has a build script that sets these.
    let built_in = (option_env!("PREFILL_TRACE_BUILT_OVERLAY"), option_env!("PREFILL_TRACE_BUILT_PROBES"));
    if let (Some(hash), Some(probes)) = built_in {
        declare_overlay(hash, probes.split_terminator('\t').map(String::from).collect());
    }
    OVERLAY.get()
}
