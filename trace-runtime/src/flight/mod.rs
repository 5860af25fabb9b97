//! The flight ring: what each thread is inside right now, in a file that outlives the process.
//!
//! The engine's threads write records through `ring`, and another process reads them through `snapshot`.

mod file;
mod layout;
mod pulse;
mod ring;
mod sections;
mod slot;
mod snapshot;

// `slot` takes these from here, so that the model check can give it others.
use std::sync::atomic::{AtomicU64, fence};

pub(crate) use file::create;
pub use file::{RING_FOLDER, SHARED_MEMORY, remove_ring};
pub use layout::Gauge;
pub(crate) use pulse::start_pulse;
pub(crate) use ring::{Entry, EntryKind, FlightRing, SlotIndex};
pub use snapshot::{FlightRecord, FlightSnapshot, RecordKind};
