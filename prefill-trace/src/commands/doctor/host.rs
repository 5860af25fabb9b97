//! The checks that need no GPU.

use std::path::Path;

use anyhow::{Context, Result};
use trace_report::__private::median;
use trace_runtime::__private::schema::key;
use trace_runtime::__private::switched_on;
use trace_runtime::{Clock, Settings, span};

use super::cost::{ROUNDS, ns_per_call};
use super::finding::{Finding, Status};
use super::scratch::Scratch;

pub(super) fn settings() -> Result<Finding> {
    let is_on = switched_on()?;
    let settings = Settings::from_env()?;
    let switch = if is_on { "tracing is on" } else { "tracing is off until PREFILL_TRACE=1 is set" };
    let Settings { mode, scope, clock, limit, .. } = settings;
    let rest = format!("mode {mode:?}, scope {scope:?}, clock {clock:?}, limit {limit}").to_lowercase();
    Ok(Finding::new(Status::Ok, format!("{switch}; {rest}")))
}

pub(super) fn trace_dir() -> Result<Finding> {
    let Ok(Settings { dir, .. }) = Settings::from_env() else {
        return Ok(Finding::new(Status::NotChecked, "needs valid settings"));
    };
    // The folder itself is not created, so that the check leaves nothing behind.
    let existing = dir.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    let round_trip = Scratch::within(existing, |settings| settings.clock = Clock::Host).and_then(|scratch| {
        drop(span!("written"));
        scratch.numbers("written", key::WALL_MS)
    });
    round_trip.with_context(|| {
        format!("cannot write to {}; set PREFILL_TRACE_DIR to a writable folder", dir.display())
    })?;
    Ok(Finding::new(Status::Ok, format!("{} is writable", dir.display())))
}

pub(super) fn span_cost() -> Result<Finding> {
    let scratch = Scratch::within(&std::env::temp_dir(), |settings| settings.clock = Clock::Host)?;
    let one_span = || {
        let _span = span!("s", layer = 3, k = 2048);
        Ok(())
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        scratch.flush()?;
        rounds.push(ns_per_call(2000, one_span)?);
    }
    let ns = median(rounds);
    Ok(Finding::new(Status::Measured, format!("a span on the host clock costs {ns:.0} ns"))
        .with("span_ns", ns))
}
