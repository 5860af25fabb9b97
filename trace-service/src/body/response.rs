//! An answer of any size, written by a blocking function.

use std::io::{self, ErrorKind, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::response::{IntoResponse, Response};
use http_body::Frame;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::encoding::{Encoder, Encoding};
use crate::error::{ApiError, ApiResult};

const PIECE_BYTES: usize = 64 << 10;
const PIECES_IN_FLIGHT: usize = 2;

enum Message {
    Piece(Bytes),
    /// Without this the answer is cut off, as after a panic.
    End(ApiResult<()>),
}

/// A failure before anything has been sent is an ordinary error. A later one cuts the connection before the
/// body's end, so no client can take a part for the whole.
pub(crate) async fn streamed(
    encoding: Encoding,
    content_type: &'static str,
    fill: impl FnOnce(&mut Sink) -> ApiResult<()> + Send + 'static,
) -> ApiResult<Response> {
    let (sender, mut receiver) = channel(PIECES_IN_FLIGHT);
    let mut sink = Sink { encoder: Encoder::new(encoding), sender };
    tokio::task::spawn_blocking(move || {
        let outcome = fill(&mut sink).and_then(|()| Ok(sink.finish()?));
        let _ = sink.sender.blocking_send(Message::End(outcome));
    });
    let first = match receiver.recv().await {
        Some(Message::End(Err(error))) => return Err(error),
        None => return Err(ApiError::internal("the service failed; see its log")),
        first => first,
    };
    let headers = [(CONTENT_TYPE, content_type), (VARY, "accept-encoding")];
    let compression = encoding.name().map(|name| [(CONTENT_ENCODING, name)]);
    Ok((headers, compression, Body::new(Pieces { first, receiver })).into_response())
}

/// Writing waits while the client is behind, and fails once it has gone.
pub(crate) struct Sink {
    encoder: Encoder,
    sender: Sender<Message>,
}

impl Sink {
    pub(crate) fn has_client(&self) -> bool {
        !self.sender.is_closed()
    }

    fn send(&mut self) -> io::Result<()> {
        let piece = std::mem::take(self.encoder.output());
        self.sender.blocking_send(Message::Piece(piece.into())).map_err(|_| ErrorKind::BrokenPipe.into())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.encoder.finish()?;
        self.send()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    /// It fails even for no bytes, so that a filter which keeps nothing does not read on for nobody.
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !self.has_client() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        for part in bytes.chunks(4 * PIECE_BYTES) {
            self.encoder.input().write_all(part)?;
            if self.encoder.output().len() >= PIECE_BYTES {
                self.send()?;
            }
        }
        Ok(())
    }

    /// Sends all that has been written, and the headers if they have not gone yet.
    fn flush(&mut self) -> io::Result<()> {
        self.encoder.input().flush()?;
        self.send()
    }
}

struct Pieces {
    first: Option<Message>,
    receiver: Receiver<Message>,
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = String;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, String>>> {
        let message = match self.first.take() {
            None => ready!(self.receiver.poll_recv(context)),
            first => first,
        };
        Poll::Ready(match message {
            Some(Message::Piece(bytes)) => Some(Ok(Frame::data(bytes))),
            Some(Message::End(outcome)) => outcome.err().map(|error| Err(error.message)),
            None => Some(Err("its writer has panicked".into())),
        })
    }
}
