//! Pairs one replay's marks into nested intervals.
//!
//! An engine may cut its capture into several graphs in the middle of a span. Such a span gets one interval in each
//! replay that it reaches, which stops at that replay's edge. What runs between the replays is then not counted twice.

use std::collections::HashMap;
use std::ops::Range;

use super::sites::SiteId;

pub(super) struct Mark {
    pub(super) site: SiteId,
    pub(super) is_end: bool,
    pub(super) gpu_ns: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Interval {
    pub(super) site: SiteId,
    pub(super) gpu_ns: Range<u64>,
    /// An index among the replay's intervals.
    pub(super) parent: Option<usize>,
}

/// The intervals in order of starting. `open` has the sites that are open when the replay begins, and is left with
/// those that are open when it ends.
pub(super) fn pair(marks: &[Mark], replay_ns: &Range<u64>, open: &mut Vec<SiteId>) -> Vec<Interval> {
    let from = |site, start_ns| Interval { site, gpu_ns: start_ns..replay_ns.end, parent: None };
    let mut intervals: Vec<_> = open.iter().map(|&site| from(site, replay_ns.start)).collect();
    let mut open_at: HashMap<SiteId, usize> = open.iter().copied().zip(0..).collect();
    for &Mark { site, is_end, gpu_ns } in marks {
        match open_at.remove(&site) {
            Some(index) => intervals[index].gpu_ns.end = gpu_ns,
            None if is_end => {
                intervals.push(Interval { site, gpu_ns: replay_ns.start..gpu_ns, parent: None })
            }
            None => {}
        }
        if !is_end {
            open_at.insert(site, intervals.len());
            intervals.push(from(site, gpu_ns));
        }
    }
    *open = open_at.into_keys().collect();
    intervals.sort_by_key(|interval| (interval.gpu_ns.start, interval.site));
    intervals
}

/// Gives each interval the latest one of its parent's site that had started.
pub(super) fn nest(intervals: &mut [Interval], parent_of: impl Fn(SiteId) -> Option<SiteId>) {
    // A branch that forked early can run a child before its parent's first mark, so the first ones count at once.
    let mut latest: HashMap<SiteId, usize> =
        intervals.iter().enumerate().rev().map(|(index, interval)| (interval.site, index)).collect();
    for (index, interval) in intervals.iter_mut().enumerate() {
        interval.parent = parent_of(interval.site).and_then(|parent| latest.get(&parent).copied());
        latest.insert(interval.site, index);
    }
}
