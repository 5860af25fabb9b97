//! Flushing and closing, on request and at exit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::rank_session::RankSession;
use super::recorder::RecorderState;
use super::{global, registry};
use crate::sys::clock::monotonic_ns;
use crate::sys::wait::Deadline;
use crate::writer::start_marker;

// Each is counted from the start of closing, so an exit is delayed by less than two seconds.
const GPU_TIMEOUT: Duration = Duration::from_millis(1000);
const POLLER_TIMEOUT: Duration = Duration::from_millis(1100);
const WRITER_TIMEOUT: Duration = Duration::from_millis(1700);

/// Flushes one recorder, or all. False if some span was not written in time.
pub(crate) fn flush(recorder: Option<&Arc<RecorderState>>, timeout: Duration) -> bool {
    let now_ns = monotonic_ns();
    let deadline = Deadline::after(timeout);
    let sessions = registry::lock().sessions(recorder);
    let mut is_flushed = true;
    for session in sessions {
        is_flushed &= session.flush(now_ns, deadline);
    }
    is_flushed
}

/// Closes a recorder that the engine has dropped, and frees its CUDA events.
pub(crate) fn close(recorder: &Arc<RecorderState>) {
    recorder.close();
    let sessions = registry::lock().sessions(Some(recorder));
    for session in &sessions {
        session.timers.free_handles_on_stop();
    }
    close_sessions(&sessions);
}

/// Closes every file, as a normal exit does. Nothing is recorded afterwards.
pub fn close_all() {
    if let Some(recorder) = global::recorder_if_started() {
        recorder.close();
    }
    let sessions = registry::lock().sessions(None);
    for session in &sessions {
        session.recorder.close();
    }
    close_sessions(&sessions);
    start_marker::remove_at_exit();
}

fn close_sessions(sessions: &[Arc<RankSession>]) {
    let now_ns = monotonic_ns();
    let gpu_deadline = Deadline::after(GPU_TIMEOUT);
    let poller_deadline = Deadline::after(POLLER_TIMEOUT);
    let writer_deadline = Deadline::after(WRITER_TIMEOUT);
    for session in sessions {
        session.timers.await_spans_ended_by(now_ns, gpu_deadline);
    }
    for session in sessions {
        session.timers.stop(poller_deadline);
    }
    for session in sessions {
        session.channel.stop();
    }
    for channel in sessions.iter().map(|session| &session.channel) {
        if !writer_deadline.wait_for(|| channel.writer().is_finished()) {
            let dir = channel.settings().dir.display();
            channel.give_up_writing(format_args!("writing to {dir} is stuck, so the trace has no end"));
        }
    }
    registry::lock().remove(sessions);
}

/// Adds an exit handler that closes everything.
pub(super) fn close_at_exit() {
    extern "C" fn at_exit() {
        close_all();
    }
    registry::reset_at_fork();
    // SAFETY: the handler is a plain function, and may run more than once.
    unsafe { libc::atexit(at_exit) };
}

pub(super) fn close_at_exit_once() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, SeqCst) {
        close_at_exit();
    }
}
