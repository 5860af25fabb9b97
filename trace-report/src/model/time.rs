//! The time of day.

use std::fmt;
use std::ops::Range;
use std::time::SystemTime;

use jiff::Timestamp;

/// To the nearest microsecond. `None` for 0, which is what a row without a time of day reads as.
pub(crate) fn timestamp(unix_ns: u64) -> Option<Timestamp> {
    let microseconds = unix_ns.saturating_add(500) / 1000;
    Timestamp::from_microsecond(microseconds as i64).ok().filter(|_| unix_ns > 0)
}

/// A time as the clock on the wall shows it here.
pub fn local_time(time: Timestamp) -> String {
    time.to_zoned(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// The abbreviation of the zone that [`local_time`] is in then.
pub fn zone_name(time: Timestamp) -> String {
    time.to_zoned(jiff::tz::TimeZone::system()).strftime("%Z").to_string()
}

/// A stretch of time, both ends included. The default is all time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// Its start.
    pub since: Option<SystemTime>,
    /// Its end.
    pub until: Option<SystemTime>,
}

/// A time outside what a `u64` holds becomes the nearest one inside.
pub fn unix_ns(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Window {
    pub(crate) fn is_all_time(self) -> bool {
        self == Self::default()
    }

    /// A little wider than it is, since the times of rows are rounded to microseconds.
    pub(crate) fn unix_ns(self) -> Range<u64> {
        let start = self.since.map_or(0, |since| unix_ns(since).saturating_sub(1000));
        start..self.until.map_or(u64::MAX, |until| unix_ns(until).saturating_add(1000))
    }

    pub(crate) fn overlaps(self, start_unix_ns: u64, end_unix_ns: u64) -> bool {
        self.since.is_none_or(|since| unix_ns(since) <= end_unix_ns)
            && self.until.is_none_or(|until| start_unix_ns <= unix_ns(until))
    }

    /// A time that is not known is only in all time.
    pub(crate) fn contains(self, time: Option<Timestamp>) -> bool {
        let is_inside = |time: Timestamp| self.overlaps(unix_ns(time.into()), unix_ns(time.into()));
        self.is_all_time() || time.is_some_and(is_inside)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |time: Option<SystemTime>| Some(local_time(time?.try_into().ok()?));
        match (shown(self.since), shown(self.until)) {
            (Some(since), Some(until)) => write!(f, "from {since} to {until}"),
            (Some(since), None) => write!(f, "since {since}"),
            (None, Some(until)) => write!(f, "until {until}"),
            (None, None) => f.write_str("at any time"),
        }
    }
}
