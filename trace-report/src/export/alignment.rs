//! Puts the monotonic clocks of several hosts on one time line.
//!
//! Wall clocks may be milliseconds apart, but ranks leave a collective at nearly the same moment. So a
//! host is moved by the median difference between its ends and those of a host that is already placed.

use std::collections::btree_map::{BTreeMap, Entry};

use crate::model::{Recording, Trace};
use crate::statistics::median;

/// Flat rows name no host, so each rank may be on its own.
fn host(recording: &Recording) -> Result<&str, u32> {
    recording.open.as_ref().and_then(|open| open.host.as_deref()).ok_or(recording.rank)
}

/// What to add to each recording's times.
pub(super) fn offsets_ns(trace: &Trace) -> Vec<i128> {
    let mut differences = BTreeMap::<_, Vec<i128>>::new();
    trace.for_each_meeting(&trace.batches(), |parts| {
        let (first, ours) = parts[0];
        for (other, theirs) in parts
            .iter()
            .filter(|(other, theirs)| host(other) != host(first) && ours.end_ns.min(theirs.end_ns) > 0)
        {
            differences
                .entry((host(first), host(other)))
                .or_default()
                .push(i128::from(ours.end_ns) - i128::from(theirs.end_ns));
        }
    });
    let mut links = BTreeMap::<_, Vec<_>>::new();
    for (&(first, other), all) in &differences {
        // Relative to one of them, since a float cannot hold such times to the nanosecond.
        let typical = all[0] + median(all.iter().map(|difference| (difference - all[0]) as f64)) as i128;
        links.entry(first).or_default().push((other, typical));
        links.entry(other).or_default().push((first, -typical));
    }
    let mut placed = BTreeMap::new();
    for recording in &trace.recordings {
        let by_wall_clock = recording
            .open
            .as_ref()
            .map_or(0, |open| i128::from(open.unix_ns) - i128::from(open.host_start_ns));
        let mut next = vec![(host(recording), by_wall_clock)];
        while let Some((host, offset)) = next.pop() {
            if let Entry::Vacant(place) = placed.entry(host) {
                place.insert(offset);
                next.extend(
                    links
                        .get(&host)
                        .into_iter()
                        .flatten()
                        .map(|&(other, difference)| (other, offset + difference)),
                );
            }
        }
    }
    trace.recordings.iter().map(|recording| placed[&host(recording)]).collect()
}
