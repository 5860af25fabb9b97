//! Tells what this process made from what it inherited through a fork.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Names a process by the number of forks between it and the ancestor that first recorded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Generation(u32);

impl Generation {
    #[inline]
    pub(crate) fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }

    /// For the fork handler that runs in the child.
    pub(crate) fn advance() {
        FORKS.fetch_add(1, Relaxed);
    }
}
