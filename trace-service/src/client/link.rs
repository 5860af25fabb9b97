//! Asks one service, and says in words what went wrong.

use std::io::{self, ErrorKind, Read};
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use ureq::Agent;
use ureq::http::{StatusCode, header};

use super::ClientSettings;
use crate::access::Token;

/// A service that sends less than this in one timeout is too slow to wait for.
const MIN_BYTES_PER_TIMEOUT: usize = 64 << 10;

pub(super) type Bytes = Box<dyn Read + Send>;

/// Why one request failed.
pub(super) enum Fault {
    /// The service has no such thing.
    Absent(String),
    /// It may work in a moment, as after a restart.
    Passing(String),
    Lasting(String),
}

pub(super) struct Link {
    pub(super) url: String,
    pub(super) timeout: Duration,
    agent: AssertUnwindSafe<Agent>,
    token: Option<Token>,
    /// The readers pass over some errors, as they must for files that come and go. This keeps an answer that
    /// lacks a host from being given all the same.
    failure: OnceLock<String>,
}

impl Link {
    pub(super) fn new(url: &str, agent: Agent, settings: &ClientSettings) -> Self {
        Self {
            url: url.into(),
            timeout: settings.timeout,
            agent: AssertUnwindSafe(agent),
            token: settings.token.clone(),
            failure: OnceLock::new(),
        }
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    /// Gives the service up. Later requests fail at once.
    pub(super) fn fail(&self, fault: Fault) -> io::Error {
        let (Fault::Absent(cause) | Fault::Passing(cause) | Fault::Lasting(cause)) = fault;
        io::Error::other(self.failure.get_or_init(|| cause).clone())
    }

    /// The body of a success, decompressed.
    pub(super) fn get(&self, route: &str) -> Result<Bytes, Fault> {
        if let Some(cause) = self.failure() {
            return Err(Fault::Lasting(cause.clone()));
        }
        let mut request =
            self.agent.get(format!("{}{route}", self.url)).header(header::ACCEPT_ENCODING, "lz4");
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.0));
        }
        let (head, body) = request.call().map_err(|error| self.unanswered(error))?.into_parts();
        let body =
            Paced { body: body.into_reader(), timeout: self.timeout, waited: Duration::ZERO, bytes: 0 };
        if head.status != StatusCode::OK {
            return Err(refusal(head.status, body));
        }
        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding == "lz4") {
            return Ok(Box::new(lz4_flex::frame::FrameDecoder::new(body)));
        }
        Ok(Box::new(body))
    }

    fn unanswered(&self, error: ureq::Error) -> Fault {
        const HINT: &str = "check that `prefill-trace serve` runs there, and listens on that address";
        let tls = |error: &rustls::Error| {
            Fault::Lasting(match error {
                rustls::Error::InvalidCertificate(_) => format!(
                    "it is not trusted ({error}); give its authority with --ca-file. The certificate must name this \
                     host, and not be an authority's itself"
                ),
                _ => format!("TLS failed ({error}); if it was started without --tls-cert, use http://"),
            })
        };
        match &error {
            ureq::Error::Timeout(_) => Fault::Lasting(format!(
                "it did not answer within {:?}, so it is down, cut off or overloaded; --timeout waits longer",
                self.timeout
            )),
            ureq::Error::Rustls(error) => tls(error),
            ureq::Error::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(error) => tls(error),
                None => Fault::Passing(format!("it is down or cut off ({error}); {HINT}")),
            },
            ureq::Error::Protocol(_) => Fault::Lasting(
                "it does not answer in HTTP; if it was started with --tls-cert, use https://".into(),
            ),
            _ => Fault::Passing(format!("it cannot be reached ({error}); {HINT}")),
        }
    }

    /// For an error in the middle of a body.
    pub(super) fn interrupted(&self, error: io::Error) -> Fault {
        if error.kind() == ErrorKind::TimedOut && error.raw_os_error().is_none() {
            return Fault::Lasting(format!("{error}; --timeout waits longer"));
        }
        Fault::Passing(format!("it was cut off in the middle of its answer ({error})"))
    }
}

fn refusal(status: StatusCode, body: impl Read) -> Fault {
    let body: Value = serde_json::from_reader(io::BufReader::new(body.take(64 << 10))).unwrap_or_default();
    let Some(message) = body["error"].as_str() else {
        let cause = format!(
            "it answers {status}, and not as `prefill-trace serve` does; check the address and the port"
        );
        // A proxy in front of it answers so while it restarts.
        return if status.is_server_error() { Fault::Passing(cause) } else { Fault::Lasting(cause) };
    };
    let cause = format!("it answers {status}: {message}");
    match status {
        StatusCode::NOT_FOUND => Fault::Absent(cause),
        StatusCode::SERVICE_UNAVAILABLE => Fault::Passing(cause),
        _ => Fault::Lasting(cause),
    }
}

/// Fails a body that only trickles. Only the time spent waiting for it counts.
struct Paced<R> {
    body: R,
    timeout: Duration,
    waited: Duration,
    bytes: usize,
}

impl<R: Read> Read for Paced<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timed_out = |cause: String| io::Error::new(ErrorKind::TimedOut, cause);
        if self.waited > self.timeout {
            return Err(timed_out(format!(
                "it is too slow: it sent {} bytes in {:?}",
                self.bytes, self.timeout
            )));
        }
        let began = Instant::now();
        let length = self.body.read(buffer).map_err(|error| match ureq::Error::from(error) {
            ureq::Error::Timeout(_) => timed_out(format!(
                "it was cut off in the middle of its answer: nothing came for {:?}",
                self.timeout
            )),
            // A decoder could take `UnexpectedEof` for the end.
            other => io::Error::new(ErrorKind::ConnectionAborted, other.into_io()),
        })?;
        self.waited += began.elapsed();
        self.bytes += length;
        if self.bytes >= MIN_BYTES_PER_TIMEOUT {
            self.waited = Duration::ZERO;
            self.bytes = 0;
        }
        Ok(length)
    }
}
