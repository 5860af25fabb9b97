//! Points and stretches of time, as people type them.

use std::time::SystemTime;

use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, Zoned};

use crate::model::time::Window;

/// The stretch between `--since` and `--until`.
pub fn window(since: Option<SystemTime>, until: Option<SystemTime>) -> Result<Window, String> {
    let window = Window { since, until };
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(format!("--since is later than --until ({window}); swap them, or give the date too"));
    }
    Ok(window)
}

/// `5m` is that long ago, and `03:12` the last time that the local clock showed it.
pub fn time(text: &str) -> Result<SystemTime, &'static str> {
    let moment = parse_at(text.trim(), &Zoned::now());
    moment
        .map(SystemTime::from)
        .ok_or("use an age such as 5m or 7d, a local time such as 03:12 or '2026-12-25 03:12', or RFC 3339")
}

fn parse_at(text: &str, now: &Zoned) -> Option<Timestamp> {
    if let Ok(exact) = text.parse() {
        return Some(exact);
    }
    // A bare number has no unit, and would be taken for an hour or a date.
    if text.chars().all(|c| c.is_ascii_digit()) {
        return None;
    }
    if let Ok(local) = text.parse::<DateTime>() {
        return Some(local.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    }
    if let Ok(time) = Time::strptime("%H:%M", text).or_else(|_| Time::strptime("%H:%M:%S%.f", text)) {
        let today = now.with().time(time).build().ok()?;
        let last_shown = if today <= *now { today } else { today.yesterday().ok()? };
        return Some(last_shown.timestamp());
    }
    // The library would take a clock time that is out of range for an age.
    if text.contains(':') {
        return None;
    }
    let age = text.parse::<Span>().ok()?.abs();
    Some(now.checked_sub(age).ok()?.timestamp())
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    #[test]
    fn each_spelling_names_its_moment_in_the_local_zone() {
        let now =
            "2026-12-25T10:00:00Z".parse::<jiff::Timestamp>().unwrap().to_zoned(TimeZone::fixed(offset(2)));
        for (text, expected) in [
            ("5m", Some("2026-12-25T09:55:00Z")),
            ("7d", Some("2026-12-18T10:00:00Z")),
            ("1h30m", Some("2026-12-25T08:30:00Z")),
            ("03:12", Some("2026-12-25T01:12:00Z")),
            ("23:30", Some("2026-12-24T21:30:00Z")),
            ("2026-12-25 03:12", Some("2026-12-25T01:12:00Z")),
            ("2026-12-25T03:12:00-05:00", Some("2026-12-25T08:12:00Z")),
            ("03:12:01.5", Some("2026-12-25T01:12:01.5Z")),
            ("25:00:00", None),
            ("5", None),
            ("soon", None),
        ] {
            assert_eq!(
                super::parse_at(text, &now).map(|time| time.to_string()).as_deref(),
                expected,
                "{text}"
            );
        }
    }
}
