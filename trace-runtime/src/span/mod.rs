//! A span's life on the engine's thread, for Rust and Python alike.
//!
//! A `builder` or `chunk_builder` collects the phase and fields in a reused `buffer`, and starts the span.
//! `open_span` ends it, and hands it to the channel or to a CUDA poller. Its `context` is what the spans
//! inside it inherit. `watch` shows the work that gets no rows, and `in_graph` has the spans of a graph's capture.

mod buffer;
pub(crate) mod builder;
pub(crate) mod chunk_builder;
pub(crate) mod context;
pub(crate) mod in_graph;
pub(crate) mod open_span;
pub(crate) mod watch;
