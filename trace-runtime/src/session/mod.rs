//! The process's recording state: its recorders, their ranks, and the threads that those own.
//!
//! A `recorder` has one `rank_session` for each rank that uses it, and the `registry` holds them all.
//! `global` is the recorder that `PREFILL_TRACE=1` turns on, and `announce` opens its files early.
//! `ranks` says which rank a thread is. `evidence` says what else went on in a chunk. `shutdown` flushes and closes.

pub(crate) mod announce;
pub(crate) mod chunk_state;
pub(crate) mod evidence;
pub(crate) mod global;
pub(crate) mod rank_session;
pub(crate) mod ranks;
pub(crate) mod recorder;
pub(crate) mod registry;
mod request_ids;
mod sampler;
pub(crate) mod shutdown;
