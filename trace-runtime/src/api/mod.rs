//! What Rust programs call, directly or through the macros.
//!
//! `recorder`, `ranks`, `engine`, `requests` and `guards` are public. The macros expand to `probe`, `outcome`
//! and `task`. `stack` keeps each thread's open spans.

pub(crate) mod engine;
pub(crate) mod guards;
pub(crate) mod outcome;
pub(crate) mod probe;
pub(crate) mod ranks;
pub(crate) mod recorder;
pub(crate) mod requests;
mod stack;
pub(crate) mod task;
