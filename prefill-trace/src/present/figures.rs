//! How numbers and names are written.

pub(super) use trace_report::__private::is_collective;
use trace_report::Clock;

pub(super) const CLOCKS: [Clock; 2] = [Clock::Cuda, Clock::Host];

pub(super) fn ms(value: f64) -> String {
    // Adding zero keeps a sign off a value that rounds to nothing.
    format!("{:.*}", if value.abs() < 10.0 { 3 } else { 1 }, (value * 1e6).round() / 1e6 + 0.0)
}

pub(super) fn percent(value: Option<f64>) -> String {
    or_dash(value, |value| format!("{value:.1}"))
}

pub(super) fn or_dash<T>(value: Option<T>, write: impl FnOnce(T) -> String) -> String {
    value.map_or("-".into(), write)
}

/// With an SI prefix, to which a unit can be added.
pub(super) fn scaled(value: f64) -> String {
    let power = (value.max(1.0).log10() / 3.0).min(5.0) as usize;
    format!("{:.1} {}", value / 1000f64.powi(power as i32), ["", "k", "M", "G", "T", "P"][power])
}

pub(super) fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn time_on(clock: Clock) -> &'static str {
    if clock == Clock::Cuda { "GPU time" } else { "host time" }
}

pub(super) fn title(clock: Clock, rest: &str) -> String {
    format!("{} {rest}", if clock == Clock::Cuda { "GPU time (CUDA events)" } else { "Host time" })
}

/// What a phase's self time is the time of.
pub(super) fn owner(phase: &str) -> &str {
    if phase == "chunk.total" { "work with no probe" } else { phase }
}

/// The first few, and how many more there are.
pub(super) fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 12;
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    let more = items.len().checked_sub(SHOWN + 1).map(|more| format!(" and {} more (see --json)", more + 1));
    items[..items.len().min(SHOWN)].join(", ") + &more.unwrap_or_default()
}
