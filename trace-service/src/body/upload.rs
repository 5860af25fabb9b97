//! A request's body of any size, read by a blocking function.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};
use std::pin::Pin;

use axum::body::{Body, Bytes, HttpBody};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::limits::IDLE_TIME;

/// Make it in a route, and read it inside `spawn_blocking`. A body that is cut off is an `UnexpectedEof`.
pub(crate) struct Upload {
    body: Body,
    unread: Bytes,
    runtime: Handle,
}

impl Upload {
    pub(crate) fn new(body: Body) -> Self {
        Self { body, unread: Bytes::new(), runtime: Handle::current() }
    }
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let next = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context));
            let frame = self.runtime.block_on(async { timeout(IDLE_TIME, next).await }).map_err(|_| {
                io::Error::new(ErrorKind::TimedOut, format!("nothing of the body came for {IDLE_TIME:?}"))
            })?;
            let Some(frame) = frame else { return Ok(0) };
            let frame = frame.map_err(|error| io::Error::new(ErrorKind::UnexpectedEof, error))?;
            self.unread = frame.into_data().unwrap_or_default();
        }
        let piece = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..piece.len()].copy_from_slice(&piece);
        Ok(piece.len())
    }
}
