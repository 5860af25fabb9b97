//! Tells the runs in a folder apart, and says how each of their processes ended.
//!
//! `catalog` finds processes without reading whole files, `life` judges each one alone, `grouping`
//! sorts them into launches, and `launch` judges each among its peers.

pub(crate) mod catalog;
pub(crate) mod choice;
mod grouping;
pub(crate) mod launch;
mod leftovers;
pub(crate) mod life;
pub(crate) mod ring;
pub(crate) mod tail;

pub use leftovers::Leftovers;

use jiff::Timestamp;

pub(crate) fn timestamp(unix_ns: u64) -> Option<Timestamp> {
    Timestamp::from_nanosecond(unix_ns.into()).ok().filter(|_| unix_ns > 0)
}

/// A time as the clock on the wall shows it here.
pub fn local_time(time: Timestamp) -> String {
    time.to_zoned(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}
