//! What every driver call goes through: counting, forbidden calls, stalls and injected faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use crate::gpu::Gpu;
use crate::outcome::{Outcome, violation};
use crate::thread::THREAD;

const NOT_INITIALIZED: u32 = 3;

#[derive(Default)]
pub(crate) struct Driver {
    pub(crate) gpu: Gpu,
    /// A code that every call returns from now on.
    pub(crate) latched: Option<u32>,
    /// For a call: how many more succeed, the code that the next returns, and whether it latches.
    pub(crate) failures: BTreeMap<String, (u64, u32, bool)>,
    pub(crate) stalls: BTreeSet<String>,
    pub(crate) stalled_calls: i64,
    pub(crate) all_calls: i64,
}

static OWNER: LazyLock<u32> = LazyLock::new(std::process::id);

pub(crate) fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
    LazyLock::force(&OWNER);
    DRIVER.lock().expect("the double panicked earlier")
}

fn is_for_engines_only(name: &str) -> bool {
    ["Synchronize", "Wait", "cuInit", "cuCtxCreate", "cuCtxDestroy", "PrimaryCtx"]
        .iter()
        .any(|part| name.contains(part))
}

pub(crate) fn call(name: &'static str, body: impl FnOnce(&mut Gpu) -> Outcome) -> u32 {
    let name = name.trim_end_matches("_v2");
    let is_engine = THREAD.with(|thread| {
        *thread.calls.borrow_mut().entry(name).or_default() += 1;
        thread.is_engine.get()
    });
    if !is_engine && is_for_engines_only(name) {
        violation(name);
    }
    if std::process::id() != *OWNER {
        if name.starts_with("cuEvent") {
            violation("use of an event in a forked child");
        }
        return NOT_INITIALIZED;
    }
    let mut driver = driver();
    driver.all_calls += 1;
    if !is_engine && driver.stalls.contains(name) {
        driver.stalled_calls += 1;
        while driver.stalls.contains(name) {
            drop(driver);
            std::thread::sleep(Duration::from_millis(1));
            driver = self::driver();
        }
    }
    let outcome = driver.injected(name).and_then(|()| {
        if driver.gpu.also_unsafe_in_capture.contains(name) {
            driver.gpu.forbid_during_capture()?;
        }
        body(&mut driver.gpu)
    });
    // Last, so that all that came before an event has been written when a query finds it complete.
    driver.gpu.kernels.catch_up();
    outcome.err().unwrap_or(0)
}

impl Driver {
    fn injected(&mut self, name: &str) -> Outcome {
        if let Some(code) = self.latched {
            return Err(code);
        }
        match self.failures.get_mut(name) {
            Some(&mut (0, code, latches)) => {
                self.failures.remove(name);
                self.latched = latches.then_some(code);
                Err(code)
            }
            Some((successes, ..)) => {
                *successes -= 1;
                Ok(())
            }
            None => Ok(()),
        }
    }
}
