//! Operating system services and concurrency primitives. Nothing here knows what a span is.

pub(crate) mod clock;
pub(crate) mod cycle_clock;
pub(crate) mod file_locks;
pub(crate) mod fork;
pub(crate) mod host;
pub(crate) mod mapping;
pub(crate) mod permits;
pub(crate) mod queue;
pub(crate) mod thread;
pub(crate) mod thread_usage;
pub(crate) mod wait;
pub(crate) mod warning;
pub(crate) mod worker;
