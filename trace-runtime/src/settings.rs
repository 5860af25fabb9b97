//! What a recorder can be told, in code or through `PREFILL_TRACE_*` variables.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fmt};

use crate::sys::warning::warn;

const MAX_LIMIT: usize = 1 << 20;
const MIN_BYTES: u64 = 16 << 10;
const EXPECTED_FRACTION: &str = "a fraction from 0 to 1, such as 0.05";
const EXPECTED_SIZE: &str = "a size of at least 16K, such as 500M or 2G";
const SWITCH: &[(&str, bool)] =
    &[("1", true), ("true", true), ("on", true), ("0", false), ("false", false), ("off", false)];

/// Every variable of this project: the recorder's, then the command's and the tests'.
pub const VARIABLES: &[&str] = &[
    "PREFILL_TRACE",
    "PREFILL_TRACE_CLOCK",
    "PREFILL_TRACE_DIR",
    "PREFILL_TRACE_FLIGHT_DIR",
    "PREFILL_TRACE_GRAPHS",
    "PREFILL_TRACE_KEY",
    "PREFILL_TRACE_LIMIT",
    "PREFILL_TRACE_MAX_BYTES",
    "PREFILL_TRACE_MODE",
    "PREFILL_TRACE_RANK",
    "PREFILL_TRACE_RUN",
    "PREFILL_TRACE_SAMPLE",
    "PREFILL_TRACE_SCOPE",
    "PREFILL_TRACE_SHARE_EVENTS",
    "PREFILL_TRACE_OVERLAY",
    "PREFILL_TRACE_RECEIPT",
    "PREFILL_TRACE_TARGET",
    "PREFILL_TRACE_SITE",
    "PREFILL_TRACE_TOKEN",
    "PREFILL_TRACE_TEST_CACHE",
    "PREFILL_TRACE_TEST_PROFILES",
];

/// Which clock times a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// CUDA events where a span has a stream, otherwise the host clock.
    Auto,
    /// Like `Auto`, but recording stops if the process has no CUDA driver.
    Cuda,
    /// The host clock only. The driver is never touched.
    Host,
}

/// What happens when the queue is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Wait for the writer, and refuse the next span if unfinished ones fill the queue.
    Strict,
    /// Never wait and never fail: drop spans and count them.
    Serve,
}

/// Where spans are recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Only inside chunks that have a prefilling request.
    Prefill,
    /// Everywhere.
    All,
}

/// The settings of a [`Recorder`](crate::Recorder).
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The folder for trace files. It is created if missing.
    pub dir: PathBuf,
    /// The run's name, from `[A-Za-z0-9_-]+`, the same on all ranks.
    pub run: String,
    /// A rank that overrides [`set_rank`](crate::set_rank) and the launcher's.
    pub rank: Option<u32>,
    /// A secret that turns request hashes into HMACs.
    pub key: Option<Vec<u8>>,
    /// The most spans that may be open or waiting, per rank.
    pub limit: usize,
    /// What happens at the limit.
    pub mode: Mode,
    /// Where spans are recorded.
    pub scope: Scope,
    /// Which clock times a span.
    pub clock: Clock,
    /// The fraction of chunks that are recorded. Every rank picks the same ones.
    pub sample: f64,
    /// In serve mode, the most that a rank's files may take, over all its restarts. The oldest are deleted.
    pub max_bytes: u64,
    /// The folder for the flight ring. The default is `/dev/shm` in serve mode, and otherwise
    /// `.flight` in `dir` if that is local.
    pub flight_dir: Option<PathBuf>,
    /// Whether spans that are reached during a CUDA graph's capture leave marks in it, and are timed at each
    /// replay. The first span on each GPU may then wait for that GPU.
    pub graphs: bool,
    /// Whether spans whose ends meet on one stream use one event there.
    pub share_events: bool,
}

impl Settings {
    /// The defaults, writing to `dir`. No variable is read.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            run: "run".into(),
            rank: None,
            key: None,
            limit: 8192,
            mode: Mode::Strict,
            scope: Scope::Prefill,
            clock: Clock::Auto,
            sample: 1.0,
            max_bytes: 1 << 30,
            flight_dir: None,
            graphs: false,
            share_events: true,
        }
    }

    /// The defaults, changed by the `PREFILL_TRACE_*` variables that are set and not empty.
    pub fn from_env() -> Result<Self, SettingsError> {
        settings_from(&|name| env::var_os(name))
    }

    /// Refuses bad values, and pins the folder so that a later `chdir` cannot move it.
    pub(crate) fn checked(mut self) -> Result<Self, SettingsError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if self.run.is_empty() || !self.run.chars().all(allowed) {
            return Err(invalid("PREFILL_TRACE_RUN", &self.run, "letters, digits, `_` and `-`"));
        }
        if !(1..=MAX_LIMIT).contains(&self.limit) {
            let expected = format!("a number from 1 to {MAX_LIMIT}");
            return Err(invalid("PREFILL_TRACE_LIMIT", &self.limit.to_string(), &expected));
        }
        if !(0.0..=1.0).contains(&self.sample) {
            return Err(invalid("PREFILL_TRACE_SAMPLE", &self.sample.to_string(), EXPECTED_FRACTION));
        }
        if self.max_bytes < MIN_BYTES {
            return Err(invalid("PREFILL_TRACE_MAX_BYTES", &self.max_bytes.to_string(), EXPECTED_SIZE));
        }
        self.dir = std::path::absolute(&self.dir).map_err(|error| self.unusable_dir(&error))?;
        self.flight_dir = self.flight_dir.map(|dir| std::path::absolute(&dir).unwrap_or(dir));
        Ok(self)
    }

    #[inline]
    pub(crate) fn marks_graphs(&self) -> bool {
        self.graphs && self.clock != Clock::Host
    }

    /// Whoever sets a variable relies on it, and should hear if it does nothing.
    pub(crate) fn warn_of_unused_variables(&self) {
        if self.mode == Mode::Strict && variable("PREFILL_TRACE_MAX_BYTES").is_some() {
            warn("PREFILL_TRACE_MAX_BYTES has no effect in strict mode; set PREFILL_TRACE_MODE=serve");
        }
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if name.starts_with("PREFILL_TRACE_") && !VARIABLES.contains(&name.as_str()) {
                warn(format_args!("{name} is not a setting, and has no effect; check its spelling"));
            }
        }
    }

    pub(crate) fn unusable_dir(&self, error: &std::io::Error) -> SettingsError {
        SettingsError(format!(
            "cannot write traces to {}: {error}; set PREFILL_TRACE_DIR to a writable folder with free space",
            self.dir.display()
        ))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("dir", &self.dir)
            .field("run", &self.run)
            .field("rank", &self.rank)
            .field("key", &self.key.as_ref().map(|_| "<hidden>"))
            .field("limit", &self.limit)
            .field("mode", &self.mode)
            .field("scope", &self.scope)
            .field("clock", &self.clock)
            .field("sample", &self.sample)
            .field("max_bytes", &self.max_bytes)
            .field("flight_dir", &self.flight_dir)
            .field("graphs", &self.graphs)
            .field("share_events", &self.share_events)
            .finish()
    }
}

/// A setting that cannot be used. The message names it and says what to use instead.
#[derive(Clone, Debug)]
pub struct SettingsError(String);

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for SettingsError {}

/// The settings that these variables give.
pub fn settings_from(look_up: &dyn Fn(&str) -> Option<OsString>) -> Result<Settings, SettingsError> {
    let variables = Variables(look_up);
    let raw = |name| look_up(name).filter(|value| !value.is_empty());
    let mut settings = Settings::new(raw("PREFILL_TRACE_DIR").unwrap_or("prefill-traces".into()));
    settings.key = raw("PREFILL_TRACE_KEY").map(|key| key.into_encoded_bytes());
    settings.rank = variables.number("PREFILL_TRACE_RANK")?;
    settings.run = variables.text("PREFILL_TRACE_RUN").unwrap_or(settings.run);
    settings.limit = variables.number("PREFILL_TRACE_LIMIT")?.unwrap_or(settings.limit);
    let modes = [("strict", Mode::Strict), ("serve", Mode::Serve)];
    settings.mode = variables.choice("PREFILL_TRACE_MODE", &modes)?.unwrap_or(settings.mode);
    let scopes = [("prefill", Scope::Prefill), ("all", Scope::All)];
    settings.scope = variables.choice("PREFILL_TRACE_SCOPE", &scopes)?.unwrap_or(settings.scope);
    let clocks = [("auto", Clock::Auto), ("cuda", Clock::Cuda), ("host", Clock::Host)];
    settings.clock = variables.choice("PREFILL_TRACE_CLOCK", &clocks)?.unwrap_or(settings.clock);
    let fraction = variables.parsed("PREFILL_TRACE_SAMPLE", EXPECTED_FRACTION, |value| value.parse().ok())?;
    settings.sample = fraction.unwrap_or(settings.sample);
    settings.max_bytes =
        variables.parsed("PREFILL_TRACE_MAX_BYTES", EXPECTED_SIZE, parse_size)?.unwrap_or(settings.max_bytes);
    settings.flight_dir = raw("PREFILL_TRACE_FLIGHT_DIR").map(PathBuf::from);
    settings.graphs = variables.choice("PREFILL_TRACE_GRAPHS", SWITCH)?.unwrap_or(settings.graphs);
    settings.share_events =
        variables.choice("PREFILL_TRACE_SHARE_EVENTS", SWITCH)?.unwrap_or(settings.share_events);
    settings.checked()
}

/// `None` if tracing is off.
pub(crate) fn of_global_recorder() -> Result<Option<Settings>, SettingsError> {
    if switched_on()? { Settings::from_env().map(Some) } else { Ok(None) }
}

/// Reads `PREFILL_TRACE`.
pub fn switched_on() -> Result<bool, SettingsError> {
    variable("PREFILL_TRACE").map_or(Ok(false), |value| parse_switch(&value))
}

/// What a value of `PREFILL_TRACE` means.
pub fn parse_switch(value: &str) -> Result<bool, SettingsError> {
    choose("PREFILL_TRACE", value, SWITCH)
}

fn invalid(name: &str, value: &str, expected: &str) -> SettingsError {
    SettingsError(format!("{name} is {value:?}; use {expected}"))
}

/// A variable of this process, trimmed. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    Variables(&|name| env::var_os(name)).text(name)
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    fn text(&self, name: &str) -> Option<String> {
        let value = self.0(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then_some(value)
    }

    fn parsed<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, SettingsError> {
        self.text(name).map(|value| parse(&value).ok_or_else(|| invalid(name, &value, expected))).transpose()
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, SettingsError> {
        self.parsed(name, "a whole number that is not negative", |value| value.parse().ok())
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, SettingsError> {
        self.text(name).map(|value| choose(name, &value, choices)).transpose()
    }
}

/// `2G`, `2GB`, `2Gi` and `2 GiB` are all 2^31.
pub fn parse_size(value: &str) -> Option<u64> {
    let value = value.to_ascii_lowercase();
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let unit = unit.strip_suffix('i').unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    (bytes >= MIN_BYTES as f64).then_some(bytes as u64)
}

fn choose<T: Copy>(name: &str, value: &str, choices: &[(&str, T)]) -> Result<T, SettingsError> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    chosen.map(|&(_, chosen)| chosen).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        invalid(name, value, &format!("one of {}", words.join(", ")))
    })
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_are_binary_however_the_unit_is_spelt() {
        for spelling in ["2G", "2gb", "2Gi", "2 GiB", "2048M", "2147483648"] {
            assert_eq!(parse_size(spelling), Some(1 << 31), "{spelling}");
        }
        assert_eq!(parse_size("1.5M"), Some(1_572_864));
        for refused in ["", "G", "2X", "-2G", "15K"] {
            assert_eq!(parse_size(refused), None, "{refused}");
        }
    }
}
