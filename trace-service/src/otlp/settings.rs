//! Where and how spans are sent, from `--otlp` and OpenTelemetry's variables.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use trace_report::__private::otlp::{OtlpEncoding, StatedResource, otel_pairs, otel_variable};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::tls::Certificate;

const DEFAULT_BASE: &str = "http://localhost:4318";
const TRACES_PATH: &str = "/v1/traces";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// An OTLP receiver, and how to speak to it.
pub struct OtlpSettings {
    pub(super) url: Uri,
    pub(super) encoding: OtlpEncoding,
    pub(super) headers: HeaderMap,
    pub(super) is_compressed: bool,
    /// For each attempt.
    pub(super) timeout: Option<Duration>,
    pub(super) authority: Option<PathBuf>,
    pub(super) identity: Option<Certificate>,
    pub(super) resource: StatedResource,
}

/// The name and the value of an option's variable. The one for traces comes before the one for all signals.
fn option(name: &str) -> Option<(String, String)> {
    let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
    names.into_iter().find_map(|name| otel_variable(&name).map(|value| (name, value)))
}

fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T> {
    let Some((variable, value)) = option(name) else { return Ok(choices[0].1) };
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&value));
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    chosen
        .map(|&(_, chosen)| chosen)
        .with_context(|| format!("{variable} is {value:?}; use {}", words.join(" or ")))
}

impl OtlpSettings {
    /// Whether the variables name a receiver, and do not switch exports off.
    pub fn is_asked_for() -> bool {
        let is = |name, word: &str| otel_variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        option("ENDPOINT").is_some()
            && !is("OTEL_SDK_DISABLED", "true")
            && !is("OTEL_TRACES_EXPORTER", "none")
    }

    /// `url` is a base, like `OTEL_EXPORTER_OTLP_ENDPOINT`, unless it ends in `/v1/traces`. It replaces the variables'.
    pub fn from_environment(url: Option<&str>) -> Result<Self> {
        let url = match (url, option("ENDPOINT")) {
            (Some(url), _) if url.ends_with(TRACES_PATH) => url.into(),
            (None, Some((variable, url))) if variable.contains("_TRACES_") => url,
            (Some(base), _) => below(base),
            (None, Some((_, base))) => below(&base),
            (None, None) => below(DEFAULT_BASE),
        };
        let path = |name| option(name).map(|(_, path)| PathBuf::from(path));
        let identity = match (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY")) {
            (Some(chain), Some(key)) => Some(Certificate { chain, key }),
            (None, None) => None,
            _ => bail!(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together; set both"
            ),
        };
        let encodings = [("http/json", OtlpEncoding::Json), ("http/protobuf", OtlpEncoding::Protobuf)];
        Ok(Self {
            url: parse_url(&url)?,
            encoding: choice("PROTOCOL", &encodings)?,
            headers: headers()?,
            is_compressed: choice("COMPRESSION", &[("none", false), ("gzip", true)])?,
            timeout: timeout()?,
            authority: path("CERTIFICATE"),
            identity,
            resource: StatedResource::from_environment().map_err(|message| anyhow!(message))?,
        })
    }

    /// Without a user, a password or a query, which may be secret.
    pub fn shown_url(&self) -> String {
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default();
        format!("{}://{host}{}", self.url.scheme_str().unwrap_or_default(), self.url.path())
    }
}

fn below(base: &str) -> String {
    format!("{}{TRACES_PATH}", base.trim_end_matches('/'))
}

fn parse_url(text: &str) -> Result<Uri> {
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    };
    let url = text.parse().ok().filter(is_usable);
    url.context("the OTLP endpoint is no http or https URL; give one like http://collector:4318")
}

fn headers() -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let Some((variable, _)) = option("HEADERS") else { return Ok(headers) };
    for (name, value) in otel_pairs(&variable).map_err(|message| anyhow!(message))? {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) =
            header.with_context(|| format!("{variable} has a name or value that no header may have"))?;
        ensure!(!name.as_str().starts_with("content-"), "{variable} cannot set {name}; leave it out");
        headers.append(name, value);
    }
    Ok(headers)
}

/// The specification takes 0 for no limit.
fn timeout() -> Result<Option<Duration>> {
    let Some((variable, value)) = option("TIMEOUT") else { return Ok(Some(DEFAULT_TIMEOUT)) };
    let ms: u32 =
        value.parse().ok().with_context(|| format!("{variable} is {value:?}; give whole milliseconds"))?;
    Ok((ms > 0).then(|| Duration::from_millis(ms.into())))
}
