//! The process's open rank sessions. A forked child starts with none.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard};

use super::chunk_state::ChunkState;
use super::global;
use super::rank_session::RankSession;
use super::ranks::{self, Declared};
use super::recorder::RecorderState;
use crate::format::placement::Placement;
use crate::sys::fork::Generation;
use crate::sys::thread;
use crate::sys::warning::warn;

#[derive(Default)]
pub(super) struct Registry {
    pub(super) declared: Declared,
    entries: Vec<Entry>,
    /// At most one for each recorder. It takes the requests of threads that are no rank.
    front_ends: Vec<Arc<RankSession>>,
    /// Stands in for the global recorder until the first probe has read the settings for good.
    pub(super) provisional: Option<Arc<RecorderState>>,
}

struct Entry {
    /// The state that the session's spans outside any chunk share.
    outside_chunks: Arc<ChunkState>,
    /// It differs from `declared_rank` where a setting overrides that.
    written_rank: u32,
    declared_rank: u32,
    /// The thread whose own `set_rank` chose the rank. `None` if it is the process's default.
    chosen_by: Option<u32>,
}

impl Entry {
    fn session(&self) -> &Arc<RankSession> {
        &self.outside_chunks.session
    }

    fn belongs_to(&self, recorder: &Arc<RecorderState>) -> bool {
        Arc::ptr_eq(&self.session().recorder, recorder)
    }

    fn has_stepped(&self) -> bool {
        self.session().channel.steps_entered() > 0
    }
}

/// A pointer, so that a forked child can abandon a lock that another thread held.
static REGISTRY: AtomicPtr<Mutex<Registry>> = AtomicPtr::new(ptr::null_mut());

pub(super) fn lock() -> MutexGuard<'static, Registry> {
    if REGISTRY.load(Acquire).is_null() {
        reset_at_fork();
        let fresh = Box::into_raw(Box::default());
        // Losing this race leaks one empty registry.
        let _ = REGISTRY.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire);
    }
    // SAFETY: it came from `Box::into_raw`, and is never freed.
    thread::lock(unsafe { &*REGISTRY.load(Acquire) })
}

/// Has every forked child forget this process's sessions.
pub(super) fn reset_at_fork() {
    extern "C" fn in_child() {
        Generation::advance();
        REGISTRY.store(ptr::null_mut(), Release);
        if let Some(recorder) = global::recorder_if_started() {
            recorder.forget_seen();
        }
    }
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, SeqCst) {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Changes what the process has been told, also for the sessions that are open already.
pub(crate) fn declare(change: impl FnOnce(&mut Declared)) {
    let Registry { declared, entries, .. } = &mut *lock();
    change(declared);
    for entry in entries {
        entry.session().channel.set_placement(declared.placement(entry.written_rank, entry.declared_rank));
    }
}

/// The state for the calling thread's spans outside any chunk. `None` if its rank does not record.
pub(crate) fn outside_chunks(recorder: &Arc<RecorderState>) -> Option<Arc<ChunkState>> {
    let mut registry = lock();
    registry.declared.remember_launcher();
    registry.find_or_open(recorder).filter(|outside| !outside.channel.is_stopped())
}

/// The calling thread's session in this recorder. `None` if its rank does not record.
pub(crate) fn session(recorder: &Arc<RecorderState>) -> Option<Arc<RankSession>> {
    outside_chunks(recorder).map(|outside| outside.session.clone())
}

/// Where the calling thread's request rows go: to its rank's trace if that is open, and otherwise to the front
/// end's. Recording a request never makes a process a rank.
pub(crate) fn session_for_requests(recorder: &Arc<RecorderState>) -> Option<Arc<RankSession>> {
    if recorder.is_closed() {
        return None;
    }
    let mut registry = lock();
    let mut ranks = registry.entries.iter().filter(|entry| entry.belongs_to(recorder));
    let own_rank = || recorder.settings.rank.unwrap_or_else(|| registry.declared.rank());
    match ranks.find(|entry| entry.written_rank == own_rank()) {
        Some(entry) => Some(entry.session().clone()),
        None => registry.front_end(recorder),
    }
}

fn open_session(recorder: &Arc<RecorderState>, placement: Placement) -> Option<Arc<RankSession>> {
    let give_up = |error: &_| {
        warn(format_args!("not recording: cannot start the writer: {error}"));
        recorder.close();
    };
    RankSession::open(recorder.clone(), placement).inspect_err(give_up).ok()
}

impl Registry {
    fn front_end(&mut self, recorder: &Arc<RecorderState>) -> Option<Arc<RankSession>> {
        if let Some(open) = self.front_ends.iter().find(|session| Arc::ptr_eq(&session.recorder, recorder)) {
            return Some(open.clone());
        }
        let session = open_session(recorder, Placement::default())?;
        self.front_ends.push(session.clone());
        Some(session)
    }

    pub(super) fn find_or_open(&mut self, recorder: &Arc<RecorderState>) -> Option<Arc<ChunkState>> {
        if recorder.is_closed() {
            return None;
        }
        let declared_rank = self.declared.rank();
        let rank = recorder.settings.rank.unwrap_or(declared_rank);
        let is_wanted = |entry: &&mut Entry| entry.belongs_to(recorder) && entry.written_rank == rank;
        let Some(entry) = self.entries.iter_mut().find(is_wanted) else { return self.open(recorder) };
        if entry.declared_rank != declared_rank && !entry.session().channel.has_recorded() {
            entry.declared_rank = declared_rank;
            entry.session().channel.set_placement(self.declared.placement(rank, declared_rank));
        }
        entry.chosen_by = entry.chosen_by.or_else(ranks::thread_with_own_rank);
        Some(entry.outside_chunks.clone())
    }

    #[cold]
    fn open(&mut self, recorder: &Arc<RecorderState>) -> Option<Arc<ChunkState>> {
        self.discard_sessions_of_earlier_ranks(recorder);
        let placement = self.declared.own_placement(recorder.settings.rank);
        let written_rank = placement.rank?;
        let outside_chunks = ChunkState::outside_chunks(open_session(recorder, placement)?);
        self.entries.push(Entry {
            outside_chunks: outside_chunks.clone(),
            written_rank,
            declared_rank: self.declared.rank(),
            chosen_by: ranks::thread_with_own_rank(),
        });
        Some(outside_chunks)
    }

    /// A rank's file is opened early, so the calling thread may have had another rank then.
    fn discard_sessions_of_earlier_ranks(&mut self, recorder: &Arc<RecorderState>) {
        let default_rank = self.declared.default_rank();
        let caller = ranks::thread_with_own_rank();
        self.discard_unrecorded(recorder, |entry| match entry.chosen_by {
            // One thread may also drive several ranks in turn.
            Some(_) => entry.chosen_by == caller && !entry.has_stepped(),
            None => entry.declared_rank != default_rank,
        });
    }

    /// Deletes the traces that a recorder opened early, and that no step has used.
    pub(super) fn discard_unused_sessions_of(&mut self, recorder: &Arc<RecorderState>) {
        self.discard_unrecorded(recorder, |entry| !entry.has_stepped());
    }

    fn discard_unrecorded(&mut self, recorder: &Arc<RecorderState>, is_obsolete: impl Fn(&Entry) -> bool) {
        let is_discarded = |entry: &mut Entry| {
            entry.belongs_to(recorder) && !entry.session().channel.has_recorded() && is_obsolete(entry)
        };
        for entry in self.entries.extract_if(.., is_discarded) {
            entry.session().discard();
        }
    }

    /// Those of one recorder, or of all.
    pub(super) fn sessions(&self, recorder: Option<&Arc<RecorderState>>) -> Vec<Arc<RankSession>> {
        let all = self.entries.iter().map(Entry::session).chain(&self.front_ends);
        all.filter(|session| recorder.is_none_or(|recorder| Arc::ptr_eq(&session.recorder, recorder)))
            .cloned()
            .collect()
    }

    pub(super) fn remove(&mut self, sessions: &[Arc<RankSession>]) {
        let stays = |open: &Arc<RankSession>| !sessions.iter().any(|session| Arc::ptr_eq(session, open));
        self.entries.retain(|entry| stays(entry.session()));
        self.front_ends.retain(stays);
    }
}
