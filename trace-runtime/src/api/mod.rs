//! What Rust programs call, directly or through the macros.
//!
//! `recorder`, `ranks` and `guards` are public. The macros expand to `probe`, `outcome` and `task`. `stack`
//! keeps each thread's open spans.

pub(crate) mod guards;
pub(crate) mod outcome;
pub(crate) mod probe;
pub(crate) mod ranks;
pub(crate) mod recorder;
mod stack;
pub(crate) mod task;
