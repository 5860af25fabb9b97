//! Recorders: the global one that `PREFILL_TRACE=1` turns on, and those that users make.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::guards::{self, Chunk, Entered};
use crate::member::Member;
use crate::nesting::Nesting;
use crate::settings::{self, Mode, Settings, SettingsError};
use crate::{announcing, os, registry};

/// Writes one trace file for each rank that records through it. Dropping it closes them.
///
/// ```
/// use trace_runtime::{Clock, Member, Recorder, Settings};
///
/// # let dir = std::env::temp_dir().join(format!("recorder-doc-{}", std::process::id()));
/// let mut settings = Settings::new(&dir);
/// settings.clock = Clock::Host;
/// settings.limit = 64;
/// let recorder = Recorder::new(settings)?;
/// {
///     let _chunk = recorder.chunk([Member::prefill("request-A", 0, 512)]);
///     let _span = trace_runtime::span!("attention", layer = 0);
/// }
/// drop(recorder);
/// assert_eq!(std::fs::read_dir(&dir)?.count(), 1);
/// # std::fs::remove_dir_all(&dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Recorder {
    core: Arc<Core>,
}

impl Recorder {
    /// Makes a recorder, whatever `PREFILL_TRACE` says. A file is opened at a rank's first step.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        let settings = settings.checked()?;
        std::fs::create_dir_all(&settings.dir).map_err(|error| settings.unusable_dir(&error))?;
        announcing::yield_to_own_recorder();
        ACTIVITY.store(ACTIVE, SeqCst);
        Ok(Self { core: Core::new(settings) })
    }

    /// Sends the calling thread's chunks and spans to this recorder until the guard is dropped.
    pub fn enter(&self) -> Entered {
        Entered::new(Some(Nesting::outside(self.core.clone())))
    }

    /// Opens a chunk on this recorder. Spans inside it follow.
    pub fn chunk(&self, members: impl IntoIterator<Item = Member>) -> Chunk {
        let _entered = self.enter();
        guards::chunk(members)
    }

    /// Like [`flush`], for this recorder alone.
    pub fn flush(&self, timeout: Duration) -> bool {
        registry::flush(Some(&self.core), timeout)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        registry::close(&self.core);
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Recorder").field(&self.core.settings).finish()
    }
}

/// Waits until every span that has ended is in its file, and says whether that happened within
/// `timeout`. It only watches the drain: no stream is synchronized. A normal exit needs no flush.
pub fn flush(timeout: Duration) -> bool {
    !is_active() || registry::flush(None, timeout)
}

/// The part of a recorder that its spans hold on to.
pub(crate) struct Core {
    pub(crate) settings: Settings,
    seen: AtomicU8,
    closed: AtomicBool,
}

/// What a recorder has been asked to do, which explains an empty trace.
#[derive(Clone, Copy)]
pub(crate) enum Seen {
    IgnoredSpan = 1,
    DecodeChunk = 2,
    TimedChunk = 4,
}

impl Core {
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        close_at_exit_once();
        Arc::new(Self { settings, seen: AtomicU8::new(0), closed: AtomicBool::new(false) })
    }

    #[inline]
    pub(crate) fn saw(&self, what: Seen) {
        if !self.has_seen(what) {
            self.seen.fetch_or(what as u8, Relaxed);
        }
    }

    #[inline]
    fn has_seen(&self, what: Seen) -> bool {
        self.seen.load(Relaxed) & what as u8 != 0
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn close(&self) {
        let first = !self.closed.swap(true, SeqCst);
        if !first || !self.has_seen(Seen::IgnoredSpan) || self.has_seen(Seen::TimedChunk) {
            return;
        }
        os::warn(if self.has_seen(Seen::DecodeChunk) {
            "spans ran but no chunk had a prefilling request, so nothing was recorded; set \
             PREFILL_TRACE_SCOPE=all to time decode steps too"
        } else {
            "spans ran but no chunk was ever opened, so nothing was recorded; open a chunk around \
             each step (a [[chunk]] in a recipe), or set PREFILL_TRACE_SCOPE=all"
        });
    }
}

pub(crate) fn close_at_exit_once() {
    static FIRST: AtomicBool = AtomicBool::new(true);
    if FIRST.swap(false, SeqCst) {
        registry::close_at_exit();
    }
}

const UNDECIDED: u8 = 0;
const INACTIVE: u8 = 1;
const ACTIVE: u8 = 2;
static ACTIVITY: AtomicU8 = AtomicU8::new(UNDECIDED);
static GLOBAL: OnceLock<Option<Arc<Core>>> = OnceLock::new();

/// Whether this process has any recorder. If it has none, this load is all that a span costs.
#[inline]
pub fn is_active() -> bool {
    #[cold]
    fn decide() -> bool {
        global();
        ACTIVITY.compare_exchange(UNDECIDED, INACTIVE, SeqCst, SeqCst) == Err(ACTIVE)
    }
    match ACTIVITY.load(Relaxed) {
        INACTIVE => false,
        ACTIVE => true,
        _ => decide(),
    }
}

/// Whether the global recorder is in serve mode, where nothing of ours may fail the engine.
pub fn is_serving() -> bool {
    global().is_some_and(|core| core.settings.mode == Mode::Serve)
}

pub(crate) fn global() -> Option<&'static Arc<Core>> {
    let start = || {
        let settings = settings::of_global_recorder()
            .inspect_err(|error| os::warn(format_args!("not recording: {error}")))
            .ok()
            .flatten();
        let early = announcing::take_early_recorder(settings.as_ref());
        let settings = settings?;
        settings.warn_of_idle_variables();
        ACTIVITY.store(ACTIVE, SeqCst);
        Some(early.unwrap_or_else(|| Core::new(settings)))
    };
    GLOBAL.get_or_init(start).as_ref()
}

/// `None` until the first probe has read the settings.
pub(crate) fn decided_global() -> Option<Option<&'static Arc<Core>>> {
    GLOBAL.get().map(Option::as_ref)
}

pub(crate) fn started_global() -> Option<&'static Arc<Core>> {
    decided_global().flatten()
}

/// Keeps a forked child from explaining, at its own exit, what its parent did.
pub(crate) fn forget_parent() {
    if let Some(core) = started_global() {
        core.seen.store(0, Relaxed);
    }
}
