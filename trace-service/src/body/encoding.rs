//! Compresses an answer in a way that its client understands.

use std::convert::Infallible;
use std::io::{self, Write};

use axum::extract::FromRequestParts;
use axum::http::header::ACCEPT_ENCODING;
use axum::http::request::Parts;
use flate2::Compression;
use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

/// The best that a request's `Accept-Encoding` allows.
#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    /// The node's processors are the engine's, and this takes half the time of zstd at its usual fastest.
    Lz4,
    Gzip,
    Plain,
}

impl<S: Sync> FromRequestParts<S> for Encoding {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let headers = request.headers.get_all(ACCEPT_ENCODING).into_iter();
        let offers: Vec<_> =
            headers.flat_map(|value| value.to_str()).flat_map(|list| list.split(',')).collect();
        let is_accepted = |encoding: &Self| offers.iter().any(|offer| encoding.is_allowed_by(offer));
        Ok([Self::Lz4, Self::Gzip].into_iter().find(is_accepted).unwrap_or(Self::Plain))
    }
}

impl Encoding {
    pub(super) fn name(self) -> Option<&'static str> {
        match self {
            Self::Lz4 => Some("lz4"),
            Self::Gzip => Some("gzip"),
            Self::Plain => None,
        }
    }

    /// An offer is like `gzip` or `gzip;q=0.5`, and a weight of 0 refuses.
    fn is_allowed_by(self, offer: &str) -> bool {
        let (name, weight) = offer.split_once(';').unwrap_or((offer, ""));
        let is_refused = weight.trim().trim_start_matches("q=").parse() == Ok(0.0);
        !is_refused && self.name().is_some_and(|own| own.eq_ignore_ascii_case(name.trim()))
    }
}

/// Compresses into memory.
pub(super) enum Encoder {
    Lz4(Box<FrameEncoder<Vec<u8>>>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Plain(Vec<u8>),
}

impl Encoder {
    pub(super) fn new(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                Self::Lz4(Box::new(FrameEncoder::with_frame_info(frame, Vec::new())))
            }
            Encoding::Gzip => Self::Gzip(Box::new(GzEncoder::new(Vec::new(), Compression::fast()))),
            Encoding::Plain => Self::Plain(Vec::new()),
        }
    }

    pub(super) fn input(&mut self) -> &mut dyn Write {
        match self {
            Self::Lz4(encoder) => encoder,
            Self::Gzip(encoder) => encoder,
            Self::Plain(bytes) => bytes,
        }
    }

    pub(super) fn output(&mut self) -> &mut Vec<u8> {
        match self {
            Self::Lz4(encoder) => encoder.get_mut(),
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Plain(bytes) => bytes,
        }
    }

    pub(super) fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Lz4(encoder) => Ok(encoder.try_finish()?),
            Self::Gzip(encoder) => encoder.try_finish(),
            Self::Plain(_) => Ok(()),
        }
    }
}
