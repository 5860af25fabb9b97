//! The bodies of OTLP over HTTP.

use prost::Message;

use super::messages::{ExportTraceServiceRequest, ExportTraceServiceResponse, ResourceSpans, Span};

/// How a request and its response are encoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtlpEncoding {
    /// `http/json`.
    Json,
    /// `http/protobuf`.
    Protobuf,
}

impl OtlpEncoding {
    /// The `Content-Type` of both.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/x-protobuf",
        }
    }

    /// The body of a request.
    pub fn encode(self, resource_spans: Vec<ResourceSpans>) -> Vec<u8> {
        let request = ExportTraceServiceRequest { resource_spans };
        match self {
            Self::Json => serde_json::to_vec(&request).expect("these messages have only text for keys"),
            Self::Protobuf => request.encode_to_vec(),
        }
    }

    /// How many spans a receiver rejected though it took the request, and its message. `None` for a full success.
    pub fn partial_success(self, response: &[u8]) -> Option<(u64, String)> {
        match self {
            Self::Json => {
                let response: serde_json::Value = serde_json::from_slice(response).ok()?;
                let partial = response.get("partialSuccess")?;
                let count = &partial["rejectedSpans"];
                let rejected = count.as_u64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0);
                Some((rejected, partial["errorMessage"].as_str().unwrap_or_default().into()))
            }
            Self::Protobuf => {
                let partial = ExportTraceServiceResponse::decode(response).ok()?.partial_success?;
                Some((partial.rejected_spans.try_into().unwrap_or(0), partial.error_message))
            }
        }
    }
}

impl Span {
    /// Its size as protobuf.
    pub fn bytes(&self) -> usize {
        self.encoded_len()
    }
}
