//! What the process has for the marks of one CUDA context.
//!
//! It belongs to no rank, since graphs are captured before ranks are known. It is never freed, since a graph
//! may be replayed after every recorder is gone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use super::brackets::{TRIAL_SLOT, Ticket, Tickets};
use super::branches::Branches;
use super::replays::Claim;
use super::ring::Ring;
use super::sites::Sites;
use crate::cuda::driver::{Code, Driver};
use crate::sys::thread::lock;
use crate::sys::warning::warn;

pub(in crate::cuda) struct Marks {
    pub(super) driver: &'static Driver,
    pub(super) context: usize,
    pub(super) ring: Ring,
    pub(super) sites: Sites,
    pub(super) tickets: Tickets,
    /// The marks that have been read, oldest first. Only pollers take this lock.
    pub(super) claims: Mutex<VecDeque<Claim>>,
    branches: Branches,
    has_failed: AtomicBool,
}

/// It holds `None` if setting up failed.
type Setup = OnceLock<Option<Marks>>;

fn setup_of(context_id: u64) -> &'static Setup {
    static BY_CONTEXT: Mutex<BTreeMap<u64, &'static Setup>> = Mutex::new(BTreeMap::new());
    lock(&BY_CONTEXT).entry(context_id).or_insert_with(|| Box::leak(Box::default()))
}

fn warn_of_failure(what: &str, code: Code) {
    warn(format_args!(
        "graphs are timed only as a whole, because {what} failed with {code}; see what `prefill-trace doctor` says"
    ));
}

impl Marks {
    /// Sets a context's marks up the first time, which may wait for the GPU. `stream` must not be capturing.
    pub(in crate::cuda) fn find_or_set_up(
        driver: &'static Driver,
        context: usize,
        context_id: u64,
        stream: usize,
    ) -> Option<&'static Self> {
        let set_up = || {
            let made = driver.relaxed(|| driver.in_context(context, || Self::new(driver, context, stream)));
            made.map_err(|code| warn_of_failure("setting marks up", code)).ok()
        };
        setup_of(context_id).get_or_init(set_up).as_ref()
    }

    /// The outer `None` means that no attempt has been made to set them up.
    pub(super) fn find(context_id: u64) -> Option<Option<&'static Self>> {
        setup_of(context_id).get().map(Option::as_ref)
    }

    fn new(driver: &'static Driver, context: usize, stream: usize) -> Result<Self, Code> {
        let ring = Ring::new(driver)?;
        // A kernel's first launch may load it, or fail. Neither should happen in the engine's capture.
        ring.launch_fixed(stream, TRIAL_SLOT, 1)?;
        Ok(Self {
            driver,
            context,
            ring,
            sites: Sites::default(),
            tickets: Tickets::new(),
            claims: Mutex::default(),
            branches: Branches::default(),
            has_failed: AtomicBool::new(false),
        })
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    /// After one failure no mark is launched or read again, since a missing one would give wrong times.
    fn launch(&self, launch: impl FnOnce(&Ring) -> Result<(), Code>) -> bool {
        if self.has_failed() {
            return false;
        }
        let Err(code) = self.driver.in_context(self.context, || launch(&self.ring)) else { return true };
        if !self.has_failed.swap(true, SeqCst) {
            warn_of_failure("launching a mark", code);
        }
        false
    }

    /// Adds a mark to the capture of `stream`. False if that failed.
    pub(super) fn add_mark(&self, stream: usize, id: u32) -> bool {
        self.launch(|ring| self.branches.add_mark(self.driver, stream, || ring.launch_mark(stream, id)))
    }

    /// Whether any graph has marks that can be read.
    pub(in crate::cuda) fn are_in_use(&self) -> bool {
        self.sites.has_any() && !self.has_failed()
    }

    /// Launches a replay's first bracket. `None` if too many replays are waiting for the GPU.
    pub(in crate::cuda) fn begin_replay(&self, stream: usize, stream_id: u64) -> Option<Ticket> {
        let ticket = self.tickets.take(stream_id)?;
        self.launch(|ring| ticket.launch(ring, stream, false));
        Some(ticket)
    }

    pub(in crate::cuda) fn end_replay(&self, ticket: Ticket, stream: usize) {
        self.launch(|ring| ticket.launch(ring, stream, true));
    }

    /// Every ticket must come back here, read or not.
    pub(in crate::cuda) fn release(&self, ticket: Ticket) {
        self.tickets.release(ticket);
    }
}
