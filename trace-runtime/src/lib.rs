//! Records how long each phase of an LLM prefill takes, and never waits for the GPU.
//!
//! An engine opens a [chunk](chunk()) for each step and [spans](span!) inside it. A finished span
//! goes into a bounded queue, and a writer thread writes it to the rank's JSONL file once its time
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
//!
//! # Internals
//!
//! Each module imports only those that are listed after it.
//!
//! | Module | Its job |
//! |---|---|
//! | `api` | What Rust programs and the macros call |
//! | `span` | A span's life on the engine's thread |
//! | `session` | The process's recorders and ranks, and the threads that they own |
//! | `cuda` | Times spans with CUDA events, and inside graphs with marks |
//! | `writer` | Turns messages into rows in files |
//! | `channel` | The bounded way from the engine's threads to the writer |
//! | `flight` | The ring that says what each thread is inside right now |
//! | `settings` | What a recorder can be told |
//! | `format` | What is recorded, and how it is spelt |
//! | `sys` | Operating system services and concurrency primitives |

#![warn(missing_docs)]

mod api;
mod channel;
mod cuda;
mod flight;
mod format;
mod session;
mod settings;
mod span;
mod sys;
mod writer;

pub use api::engine::{EngineRow, describe_engine};
pub use api::guards::{Chunk, ChunkHandle, Entered, Span, chunk, current_chunk};
pub use api::ranks::{set_group_rank, set_rank, set_world_size};
pub use api::recorder::{Recorder, flush};
pub use api::requests::{RequestRow, request};
pub use channel::BoundExceeded;
pub use cuda::{AsStream, Stream};
pub use format::field::{Field, TensorShape};
pub use format::member::Member;
pub use format::request::RequestEvent;
pub use settings::{Clock, Mode, Scope, Settings, SettingsError};
pub use trace_macros::{chunk, note, span, trace_execution, try_span};

/// What macro expansions and this project's other crates need. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::api::outcome::{AnyValue, Returns, SomeResult};
    pub use crate::api::probe::{Probe, note, open_chunk, open_span, try_open_span};
    pub use crate::api::ranks::{declare_group_rank, set_detected_rank};
    pub use crate::api::requests::send_request;
    pub use crate::api::task::Task;
    pub use crate::cuda::{outside_engine, prepare_marks, set_sharing_window};
    pub use crate::flight::{
        FlightRecord, FlightSnapshot, Gauge, RING_FOLDER, RecordKind, SHARED_MEMORY, remove_ring,
    };
    pub use crate::format::capture::{CaptureRequest, declare_can_capture};
    pub use crate::format::field::Value;
    pub use crate::format::file_names::{
        CAPTURE_FILE, CAPTURES_FOLDER, PAUSE_FILE, STARTING_PREFIX, is_any_segment_name, is_ring_name,
        is_segment_name,
    };
    pub use crate::format::hashing::{hex, request_hash};
    pub use crate::format::overlay::{declare_compiled_away, declare_overlay};
    pub use crate::format::request::RequestRecord;
    pub use crate::format::schema;
    pub use crate::session::announce::announce_process;
    pub use crate::session::evidence::{Counter, count, set_other_interpreter_threads};
    pub use crate::session::global::{is_active, is_serving};
    pub use crate::session::shutdown::close_all;
    pub use crate::settings::{VARIABLES, parse_size, parse_switch, settings_from, switched_on};
    pub use crate::span::builder::SpanBuilder;
    pub use crate::span::chunk_builder::ChunkBuilder;
    pub use crate::span::context::SpanContext;
    pub use crate::span::in_graph::holds_at_replay;
    pub use crate::span::open_span::OpenSpan;
    pub use crate::span::watch::{watch, watch_collective};
    pub use crate::sys::clock::{monotonic_ns, unix_offset_ns};
    pub use crate::sys::file_locks::is_held;
    pub use crate::sys::warning::warn;
    pub use crate::writer::start_marker::is_ended_marker;

    /// What an overlay inserts.
    pub mod overlay {
        // An engine may have no `std`, or be of an edition in which these have other paths.
        pub use std::sync::Once;
        pub use std::time::Duration;

        pub use trace_macros::{chunk_probe, chunk_slot, note_result, notes, span_probe, trace_execution};

        pub use crate::{__prefill_trace_if_active as if_active, __prefill_trace_once as once};
        pub use crate::{RequestEvent, describe_engine, request};

        /// Takes a position of whatever integer type the engine uses.
        pub fn set_group_rank(group: &str, position: impl TryInto<u32>) {
            if let Ok(position) = position.try_into() {
                super::declare_group_rank(group, position);
            }
        }
    }
}
