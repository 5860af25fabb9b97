//! Helpers for tests that need a process of their own, a driver double, or a trace to look at.

mod double;
mod fleet;
mod in_process;
mod planted;
mod process;
mod rows;

pub use double::{DoubleFolder, gpu};
pub use fleet::{CAUSES, Fleet, Truth};
pub use in_process::{await_files, record, record_with, request};
pub use planted::Planted;
pub use process::{Finished, Process, Running, eventually, hang, memory_kib, trace_dir};
pub use rows::Trace;
