//! Messages on the engine's stderr.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Prints one line on stderr. Unlike `eprintln!` it cannot panic, and takes no lock that a fork
/// could have left held.
pub fn warn(message: impl Display) {
    let line = format!("prefill-trace: {message}\n");
    // SAFETY: the pointer and length describe `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

/// Prints only the first message that it is given.
#[derive(Default)]
pub(crate) struct WarnOnce(AtomicBool);

impl WarnOnce {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn warn(&self, message: impl Display) {
        if !self.0.swap(true, Relaxed) {
            warn(message);
        }
    }
}
