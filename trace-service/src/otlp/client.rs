//! One attempt at an export, judged by the rules of OTLP over HTTP.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use trace_report::__private::otlp::ResourceSpans;
use ureq::Agent;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, StatusCode};

use super::OtlpSettings;
use crate::tls;

const USER_AGENT: &str = concat!("prefill-trace-OTLP-Exporter-Rust/", env!("CARGO_PKG_VERSION"));
const MAX_RESPONSE_BYTES: u64 = 4 << 20;
const MAX_MESSAGE_CHARS: usize = 200;
/// No other failure may be retried.
const RETRYABLE: [StatusCode; 4] = [
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

pub(super) enum Outcome {
    /// The receiver may have rejected some spans, or have a warning. Neither is retried.
    Taken {
        rejected: u64,
        message: String,
    },
    Refused(String),
    TryAgain {
        cause: String,
        after: Option<Duration>,
    },
}

pub(super) struct Client {
    agent: Agent,
    pub(super) settings: OtlpSettings,
}

impl Client {
    pub(super) fn new(settings: OtlpSettings) -> Result<Self> {
        // A redirect would take the headers, which hold secrets, to a host that nobody named.
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(USER_AGENT)
            .timeout_global(settings.timeout);
        if settings.url.scheme_str() == Some("https") {
            config = config
                .tls_config(tls::client_config(settings.authority.as_deref(), settings.identity.as_ref())?);
        }
        Ok(Self { agent: config.build().new_agent(), settings })
    }

    pub(super) fn body(&self, spans: Vec<ResourceSpans>) -> io::Result<Vec<u8>> {
        let plain = self.settings.encoding.encode(spans);
        if !self.settings.is_compressed {
            return Ok(plain);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&plain)?;
        encoder.finish()
    }

    pub(super) fn send(&self, body: &[u8]) -> Outcome {
        let OtlpSettings { url, encoding, headers, is_compressed, .. } = &self.settings;
        let mut request = self.agent.post(url).header(CONTENT_TYPE, encoding.content_type());
        if *is_compressed {
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let mut response = match request.send(body) {
            Ok(response) => response,
            Err(error) => return Outcome::TryAgain { cause: error.to_string(), after: None },
        };
        let status = response.status();
        let answer = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        match answer {
            Err(error @ ureq::Error::BodyExceedsLimit(_)) => Outcome::Refused(error.to_string()),
            _ if RETRYABLE.contains(&status) => Outcome::TryAgain {
                cause: format!("it answered {status}"),
                after: retry_after(response.headers()),
            },
            answer if status.is_success() => {
                let (rejected, message) =
                    encoding.partial_success(&answer.unwrap_or_default()).unwrap_or_default();
                Outcome::Taken { rejected, message: shortened(message.as_bytes()) }
            }
            answer => {
                Outcome::Refused(format!("it answered {status} {}", shortened(&answer.unwrap_or_default())))
            }
        }
    }
}

fn shortened(text: &[u8]) -> String {
    String::from_utf8_lossy(text).chars().take(MAX_MESSAGE_CHARS).collect()
}

/// The header has seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    date.duration_since(Timestamp::now()).try_into().ok()
}
