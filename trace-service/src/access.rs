//! Who may ask: whoever has the token, or without one the programs of this machine.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::error::ApiError;

/// The secret that a service and its clients share.
#[derive(Clone)]
pub struct Token(pub(crate) String);

impl Token {
    /// White space around it is no part of it.
    pub fn new(text: &str) -> Result<Self> {
        const MAX_BYTES: usize = 4096;
        let token = text.trim();
        ensure!(
            (1..=MAX_BYTES).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "a token is one word of up to {MAX_BYTES} ASCII characters, such as `openssl rand -hex 32` prints"
        );
        Ok(Self(token.into()))
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        offered_token(headers).is_some_and(|offered| offered.ct_eq(self.0.as_bytes()).into())
    }
}

/// A bearer token, or the password that a browser has asked its user for.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let user_and_password = BASE64_STANDARD.decode(value.trim()).ok()?;
            let colon = memchr::memchr(b':', &user_and_password)?;
            Some(user_and_password[colon + 1..].into())
        }
        _ => None,
    }
}

/// A web page can point its own name at 127.0.0.1, and its requests then bear that name.
fn is_for_loopback(headers: &HeaderMap) -> bool {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.is_loopback())
    })
}

pub(crate) async fn guard(State(token): State<Option<Token>>, request: Request, next: Next) -> Response {
    match token {
        Some(token) if !token.is_in(request.headers()) => {
            let challenges = ["Bearer realm=\"prefill-trace\"", "Basic realm=\"prefill-trace\""];
            let message = "the token is missing or wrong; set PREFILL_TRACE_TOKEN to what the service's \
                --token-file holds, or send that as a bearer token";
            let headers = AppendHeaders(challenges.map(|challenge| (header::WWW_AUTHENTICATE, challenge)));
            (headers, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
        }
        None if !is_for_loopback(request.headers()) => {
            let message = "a service with no token answers only to localhost and loopback addresses; use one \
                of those, or start it with --token-file";
            ApiError::new(StatusCode::FORBIDDEN, message).into_response()
        }
        _ => next.run(request).await,
    }
}
