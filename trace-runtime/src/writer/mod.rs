//! The writer: one thread for each rank, which turns the channel's messages into rows and appends them to
//! the rank's files.
//!
//! `thread` is its loop. `rows` formats, and `files` rotates and deletes. `idle` keeps the last row true,
//! `heartbeat` keeps the gauges current, and `start_marker` stands in for a trace until there is one.

mod files;
mod heartbeat;
mod idle;
mod rows;
pub(crate) mod start_marker;
mod thread;

use std::time::Duration;

pub(crate) use thread::run;

/// A process waits this long for its first files, so that a crash right after is on record.
pub(crate) const START_TIMEOUT: Duration = Duration::from_millis(200);
