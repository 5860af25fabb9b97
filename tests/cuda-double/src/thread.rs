//! What the driver keeps for each thread, and whose thread it is.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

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

pub(crate) fn is_recorders_thread() -> bool {
    let mut name = [0u8; 16];
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"prefill-poll") || name.starts_with(b"prefill-write")
}
