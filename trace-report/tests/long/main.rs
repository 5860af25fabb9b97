//! Traces that are too long to read whole for every question, or to hold in memory.

mod memory_source;
mod portions;
mod server;
mod windows;
