//! Recorders that users make, and flushing.

use std::sync::Arc;
use std::time::Duration;

use super::guards::{self, Chunk, Entered};
use crate::format::member::Member;
use crate::session::recorder::RecorderState;
use crate::session::{announce, global, shutdown};
use crate::settings::{Settings, SettingsError};
use crate::span::context::SpanContext;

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
    state: Arc<RecorderState>,
}

impl Recorder {
    /// Makes a recorder, whatever `PREFILL_TRACE` says. A file is opened at a rank's first step.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        let settings = settings.checked()?;
        std::fs::create_dir_all(&settings.dir).map_err(|error| settings.unusable_dir(&error))?;
        announce::yield_to_own_recorder();
        global::set_active();
        Ok(Self { state: RecorderState::new(settings) })
    }

    /// Sends the calling thread's chunks and spans to this recorder until the guard is dropped.
    pub fn enter(&self) -> Entered {
        Entered::new(Some(SpanContext::in_recorder(self.state.clone())))
    }

    /// Opens a chunk on this recorder. Spans inside it follow.
    pub fn chunk(&self, members: impl IntoIterator<Item = Member>) -> Chunk {
        let _entered = self.enter();
        guards::chunk(members)
    }

    /// Like [`flush`], for this recorder alone.
    pub fn flush(&self, timeout: Duration) -> bool {
        shutdown::flush(Some(&self.state), timeout)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        shutdown::close(&self.state);
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Recorder").field(&self.state.settings).finish()
    }
}

/// Waits until every span that has ended is in its file, and says whether that happened within
/// `timeout`. It only waits for the writer: no stream is synchronized. A normal exit needs no flush.
pub fn flush(timeout: Duration) -> bool {
    !global::is_active() || shutdown::flush(None, timeout)
}
