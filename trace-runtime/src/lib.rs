//! Records how long each phase of an LLM prefill takes, and never waits for the GPU.
//!
//! An engine opens a [chunk](chunk()) for each step and [spans](span!) inside it. A finished span
//! goes into a bounded queue, and a drain thread writes it to the rank's JSONL file once its time
//! is known. Nothing is recorded unless `PREFILL_TRACE=1` is set or a [`Recorder`] is made.
//!
//! ```
//! use trace_runtime::{Member, trace_execution};
//!
//! #[trace_execution(phase = "indexer.topk", fields(layer, k = scores.len()))]
//! fn best(layer: usize, scores: &[u32]) -> Option<&u32> {
//!     scores.iter().max()
//! }
//!
//! let _chunk = trace_runtime::chunk([Member::prefill("request-A", 300_000, 4096)]);
//! let _span = trace_runtime::span!("layer", layer = 3);
//! assert_eq!(best(3, &[1, 9, 4]), Some(&9));
//! ```

#![warn(missing_docs)]

mod activity;
mod admission;
mod announcing;
mod budget;
mod chunking;
mod cuda;
mod drain;
mod fields;
mod flight;
mod format;
mod frame;
mod guards;
mod lane;
mod lineage;
mod locks;
mod losses;
mod mapping;
mod member;
mod message;
mod nesting;
mod os;
mod outcome;
mod packing;
mod placement;
mod queue;
mod recorder;
mod recording;
mod registry;
mod roster;
mod settings;
mod stack;
mod step;
mod task;
mod ticker;
mod watching;
mod worker;

pub use admission::BoundExceeded;
pub use cuda::{AsStream, Stream};
pub use fields::{Field, TensorShape};
pub use guards::{Chunk, ChunkHandle, Entered, Span, chunk, current_chunk};
pub use member::Member;
pub use placement::{set_group_rank, set_rank, set_world_size};
pub use recorder::{Recorder, flush};
pub use settings::{Clock, Mode, Scope, Settings, SettingsError};
pub use trace_macros::{chunk, note, span, trace_execution, try_span};

/// What macro expansions and this project's other crates need. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::announcing::announce_process;
    pub use crate::chunking::ChunkDraft;
    pub use crate::drain::starting::is_ended_marker;
    pub use crate::drain::{
        FORMAT, PAUSE_FILE, STARTING_PREFIX, declare_compiled_away, declare_overlay, hex,
        is_any_segment_name, is_ring_name, is_segment_name, request_hash,
    };
    pub use crate::fields::Value;
    pub use crate::flight::{
        FlightRecord, FlightSnapshot, Gauge, Place, RING_FOLDER, SHARED_MEMORY, remove_ring,
    };
    pub use crate::format::schema;
    pub use crate::format::schema::{RowKind, is_reserved_field, is_reserved_phase};
    pub use crate::guards::{Probe, note, open_chunk, open_span, try_open_span};
    pub use crate::locks::is_held;
    pub use crate::nesting::Nesting;
    pub use crate::os::{monotonic_ns, unix_offset_ns, warn};
    pub use crate::outcome::{AnyValue, Returns, SomeResult};
    pub use crate::placement::{declare_group_rank, set_detected_rank};
    pub use crate::recorder::{is_active, is_serving};
    pub use crate::recording::{Draft, Work};
    pub use crate::registry::close_all;
    pub use crate::settings::{VARIABLES, parse_switch, settings_from, switched_on};
    pub use crate::task::Task;
    pub use crate::watching::{SKIPPED_STEP, watch, watch_collective};

    /// What an overlay inserts.
    pub mod overlay {
        pub use trace_macros::{chunk_probe, chunk_slot, note_result, notes, span_probe, trace_execution};

        /// Takes a position of whatever integer type the engine uses.
        pub fn set_group_rank(group: &str, position: impl TryInto<u32>) {
            if let Ok(position) = position.try_into() {
                super::declare_group_rank(group, position);
            }
        }
    }
}
