//! Times spans with CUDA events, and never waits for the GPU.
//!
//! The engine's thread records a span's two events (`events`), and submits the span to the `timer` of
//! their context. That timer's `poller` sends it to the writer once both are complete. `anchor` puts
//! GPU times on the host's clock, and `progress` notes in the flight ring how far each stream has got. `card` keeps
//! what `nvml` says of the card's clock, which the poller adds to each chunk's evidence.

mod anchor;
mod card;
mod driver;
mod events;
mod failure;
mod nvml;
mod poller;
mod progress;
mod stream;
mod timer;
mod timers;

pub(crate) use events::{Started, may_use_gpu};
pub use stream::{AsStream, Stream};
pub(crate) use timers::Timers;
