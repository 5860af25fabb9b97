//! `--since` and `--until`.

use std::time::SystemTime;

use trace_report::__private::spelling;
pub(crate) use trace_report::__private::spelling::time as parse;
use trace_report::Window;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub(crate) struct Times {
    /// Only from this time on: an age such as 5m, a local time such as 03:12 or '2026-12-25 03:12', or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse)]
    since: Option<SystemTime>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = parse)]
    until: Option<SystemTime>,
}

impl Times {
    pub(crate) fn window(&self) -> anyhow::Result<Window> {
        spelling::window(self.since, self.until).map_err(anyhow::Error::msg)
    }
}
