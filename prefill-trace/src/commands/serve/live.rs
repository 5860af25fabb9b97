//! The options for what the service does unasked: keeping incidents, and sending spans.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use cli_support::say;
use trace_report::__private::STALL_AFTER;
use trace_report::__private::spelling::amount;
use trace_service::{KeepSettings, LiveSettings, OtlpSettings};

#[derive(clap::Args)]
pub(super) struct LiveOptions {
    /// Keep traces in this folder, beyond rotation
    #[arg(long, value_name = "DIR")]
    keep_dir: Option<PathBuf>,
    /// The most that the kept traces may take
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size, requires = "keep_dir")]
    keep_bytes: u64,
    /// Keep the chunks around each death, stall and outlier, in place of the oldest such
    #[arg(long, requires = "keep_dir")]
    keep_incidents: bool,
    /// Call a rank stalled once its open work has not moved for this long
    #[arg(long, value_name = "SECONDS", default_value_t = STALL_AFTER.as_secs_f64(), value_parser = amount('s'))]
    stall_after: f64,
    /// Send each request as an OpenTelemetry span to this OTLP/HTTP receiver [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<Option<String>>,
}

/// As in `PREFILL_TRACE_MAX_BYTES`, units are powers of 1,024.
fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .ok()
        .filter(|&bytes| bytes > 0)
        .ok_or("use a size such as 500M or 2G")
}

impl LiveOptions {
    pub(super) fn settings(self) -> Result<LiveSettings> {
        let keep =
            |folder| KeepSettings { folder, capacity_bytes: self.keep_bytes, incidents: self.keep_incidents };
        Ok(LiveSettings {
            keep: self.keep_dir.map(keep),
            stall_after: Duration::from_secs_f64(self.stall_after),
            otlp: otlp(self.otlp)?,
        })
    }
}

fn otlp(flag: Option<Option<String>>) -> Result<Option<OtlpSettings>> {
    let settings = match flag {
        Some(url) => OtlpSettings::from_environment(url.as_deref())?,
        None if !OtlpSettings::is_asked_for() => return Ok(None),
        // The variables may have been set for every program on the node, so they must not stop this one.
        None => match OtlpSettings::from_environment(None) {
            Ok(settings) => settings,
            Err(error) => {
                say(format_args!("no spans are sent: {error}"));
                return Ok(None);
            }
        },
    };
    say(format_args!("sending spans to {}", settings.shown_url()));
    Ok(Some(settings))
}
