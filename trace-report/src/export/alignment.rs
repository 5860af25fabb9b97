//! Puts the monotonic clocks of several hosts on one time line.
//!
//! Wall clocks may be milliseconds apart, but ranks leave a collective at nearly the same moment. So a
//! host is moved by the median difference between its ends and those of a host that is already placed.

use std::collections::BTreeMap;

use crate::analysis::batches::batches;
use crate::analysis::collectives::Matching;
use crate::model::{Recording, Trace};
use crate::statistics::median;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Host<'a> {
    Named(&'a str),
    /// Flat rows name no host, so each rank may be on its own.
    OfRank(u32),
}

impl<'a> Host<'a> {
    fn of(recording: &'a Recording) -> Self {
        let name = recording.open.as_ref().and_then(|open| open.host.as_deref());
        name.map_or(Self::OfRank(recording.rank), Self::Named)
    }
}

/// What to add to each recording's times.
pub(super) fn offsets_ns(trace: &Trace) -> Vec<i128> {
    let links = links(trace);
    let mut offsets = BTreeMap::new();
    for recording in &trace.recordings {
        let by_wall_clock = recording
            .open
            .as_ref()
            .map_or(0, |open| i128::from(open.unix_ns) - i128::from(open.host_start_ns));
        let mut to_place = vec![(Host::of(recording), by_wall_clock)];
        while let Some((host, offset)) = to_place.pop() {
            if offsets.contains_key(&host) {
                continue;
            }
            offsets.insert(host, offset);
            for &(other, difference) in links.get(&host).into_iter().flatten() {
                to_place.push((other, offset + difference));
            }
        }
    }
    trace.recordings.iter().map(|recording| offsets[&Host::of(recording)]).collect()
}

/// For each host, those that it shares collectives with, and how far its clock is ahead of theirs.
fn links(trace: &Trace) -> BTreeMap<Host<'_>, Vec<(Host<'_>, i128)>> {
    let mut differences = BTreeMap::<_, Vec<i128>>::new();
    Matching::new(trace, &batches(trace)).for_each_call(|participants, _| {
        let first = participants[0];
        for other in participants {
            let hosts = (Host::of(first.part.recording), Host::of(other.part.recording));
            if hosts.0 != hosts.1 && first.call.end_ns > 0 && other.call.end_ns > 0 {
                let difference = i128::from(first.call.end_ns) - i128::from(other.call.end_ns);
                differences.entry(hosts).or_default().push(difference);
            }
        }
    });
    let mut links = BTreeMap::<_, Vec<_>>::new();
    for (&(first, other), all) in &differences {
        // Relative to one of them, since a float cannot hold such times to the nanosecond.
        let typical = all[0] + median(all.iter().map(|difference| (difference - all[0]) as f64)) as i128;
        links.entry(first).or_default().push((other, typical));
        links.entry(other).or_default().push((first, -typical));
    }
    links
}
