//! Times spans inside CUDA graphs, where events cannot be used: each replay would overwrite them.
//!
//! A span that is reached during a capture launches a one-thread kernel at each of its ends (`capture`). These
//! *marks* become part of the graph. At each replay they write the GPU's time and their `sites`' ids to a `ring`
//! in host memory. `branches` places them on streams that have forked.
//!
//! A `graph.replay` span launches the same kernel before and after its work (`brackets`). Those two note how many
//! marks had been written, which says whose the marks between them are. Once the span is complete, its poller
//! reads them (`replays`), and pairs them into `intervals`. `context` holds all this for one CUDA context.

mod brackets;
mod branches;
mod capture;
mod context;
mod intervals;
mod replays;
mod ring;
mod sites;

pub(super) use brackets::Ticket;
pub use capture::prepare_marks;
pub(crate) use capture::{Capture, OpenMark};
pub(super) use context::Marks;
pub(super) use replays::ReplayReader;
pub(crate) use sites::{Site, SiteId};
