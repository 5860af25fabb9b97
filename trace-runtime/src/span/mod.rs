//! A span's life on the engine's thread, for Rust and Python alike.
//!
//! A `builder` or `chunk_builder` collects the phase and fields in a reused `buffer`, and starts the span.
//! `open_span` ends it, and hands it to the channel or to a CUDA poller. Its `context` is what the spans
//! inside it inherit. `watch` marks the work that gets no rows.

mod buffer;
pub(crate) mod builder;
pub(crate) mod chunk_builder;
pub(crate) mod context;
pub(crate) mod open_span;
pub(crate) mod watch;
