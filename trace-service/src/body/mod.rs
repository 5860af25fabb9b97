//! Streams in both directions. The readers block, so each stream has a thread, and a few buffers between
//! that and its connection.

mod encoding;
mod response;
mod upload;

pub(crate) use encoding::Encoding;
pub(crate) use response::{Sink, streamed};
pub(crate) use upload::Upload;
