//! How numbers and names are written.

use trace_report::Clock;
use trace_runtime::__private::schema::phase::CHUNK_TOTAL;

pub(super) const CLOCKS: [Clock; 2] = [Clock::Cuda, Clock::Host];

/// Longer tables are cut, unless they were asked for with `--by`.
pub(super) const MAX_ROWS: usize = 16;

pub(super) fn ms(value: f64) -> String {
    let decimals = if value.abs() < 10.0 { 3 } else { 1 };
    format!("{:.decimals$}", without_float_noise(value))
}

/// With its sign, which is `+` if it rounds to nothing.
pub(super) fn signed(value: f64) -> String {
    format!("{:+.1}", (value * 10.0).round() / 10.0 + 0.0)
}

pub(super) fn without_float_noise(value: f64) -> f64 {
    // Adding zero keeps a sign off a value that rounds to nothing.
    (value * 1e6).round() / 1e6 + 0.0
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
    if phase == CHUNK_TOTAL { "work with no probe" } else { phase }
}

/// As in "rank 3" or "ranks 0-7, 12". The ranks are in order.
pub(super) fn rank_list(noun: &str, ranks: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => some_of(run),
    };
    let runs = ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(run);
    format!("{noun}{} {}", if ranks.len() == 1 { "" } else { "s" }, some_of(runs))
}

/// The first few, and how many more there are.
pub(super) fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 12;
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() <= SHOWN {
        return items.join(", ");
    }
    format!("{} and {} more (see --json)", items[..SHOWN].join(", "), items.len() - SHOWN)
}
