//! Times spans with CUDA events, and never waits for the GPU.
//!
//! The engine's thread records a span's two events (`events`), and submits the span to the `timer` of
//! their context. That timer's `poller` sends it to the writer once both are complete. Events come from an
//! `event_pool`, and spans share one at a `boundary`. `anchor` puts GPU times on the host's clock, and `progress`
//! notes in the flight ring how far each stream has got. `card` keeps what `nvml` says of the card's clock, which
//! the poller adds to each chunk's evidence. Inside graphs, `marks` take the place of events.

mod anchor;
mod boundary;
mod card;
mod driver;
mod event_pool;
mod events;
mod failure;
mod graph_calls;
mod marks;
mod nvml;
mod poller;
mod progress;
mod stream;
mod timer;
mod timers;

pub use boundary::{outside_engine, set_sharing_window};
pub(crate) use events::{SpanStart, Started, may_use_gpu};
pub use marks::prepare_marks;
pub(crate) use marks::{Capture, OpenMark, Site, SiteId};
pub use stream::{AsStream, Stream};
pub(crate) use timers::Timers;
