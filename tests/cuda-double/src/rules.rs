//! What every driver call goes through: counting, forbidden calls, stalls and injected faults.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use crate::gpu::{Gpu, INVALID_HANDLE};

pub(crate) type Outcome<T = ()> = Result<T, u32>;

const NOT_INITIALIZED: u32 = 3;

#[derive(Default)]
pub(crate) struct Thread {
    pub(crate) number: u64,
    pub(crate) is_engine: Cell<bool>,
    pub(crate) context: Cell<usize>,
    pub(crate) capture_mode: Cell<u32>,
    /// Never dropped, so that calls from exit handlers still find this state.
    pub(crate) calls: ManuallyDrop<RefCell<BTreeMap<&'static str, i64>>>,
}

static THREADS: AtomicU64 = AtomicU64::new(1);
thread_local! {
    pub(crate) static THREAD: Thread = Thread {
        number: THREADS.fetch_add(1, SeqCst),
        // For a whole program, which cannot say `engine 1` itself.
        is_engine: Cell::new(std::env::var_os("CUDA_DOUBLE_PROGRAM").is_some() && !is_recorders_thread()),
        ..Thread::default()
    };
}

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

pub(crate) fn violation(what: &str) -> u32 {
    let line = format!("VIOLATION: {what}\n");
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    INVALID_HANDLE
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
    outcome.err().unwrap_or(0)
}

pub(crate) fn is_recorders_thread() -> bool {
    let mut name = [0u8; 16];
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"prefill-poll") || name.starts_with(b"prefill-write")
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
