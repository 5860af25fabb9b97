//! Tells apart groups that have one name, as an engine's groups of one kind do.
//!
//! No member leaves a collective before the last has arrived. Ranks that do so are in different groups.

use std::collections::BTreeMap;

use super::Participant;
use crate::statistics::median;

/// How far two ranks' times may be off.
const SLACK_NS: f64 = 200_000.0;
/// In more of the calls than this, a rank that left early is no error of the clocks.
const MAX_EARLY_SHARE: f64 = 0.1;

/// When each rank arrived at one call and left it.
type Call = Vec<(f64, f64)>;

/// Engines lay their groups out evenly: each has `size` ranks, which are `stride` apart.
#[derive(Clone, Copy)]
struct Layout {
    size: usize,
    stride: usize,
}

impl Layout {
    /// The first member of the group that the rank at this place is in.
    fn first_member(self, place: usize) -> usize {
        place - place % (self.size * self.stride) + place % self.stride
    }

    fn members(self, place: usize) -> impl Iterator<Item = usize> {
        (self.first_member(place)..).step_by(self.stride).take(self.size)
    }

    fn has_early_leaver(self, call: &Call) -> bool {
        (0..call.len()).filter(|&place| self.first_member(place) == place).any(|first| {
            let last_arrival = self.members(first).map(|place| call[place].0).fold(f64::MIN, f64::max);
            self.members(first).any(|place| call[place].1 + SLACK_NS < last_arrival)
        })
    }

    fn is_possible(self, calls: &[Call]) -> bool {
        calls.iter().filter(|call| self.has_early_leaver(call)).count() as f64
            <= MAX_EARLY_SHARE * calls.len() as f64
    }

    /// How far apart its groups' members leave.
    fn spread(self, calls: &[Call]) -> f64 {
        let distance = |call: &Call, place: usize| (call[place].1 - call[self.first_member(place)].1).abs();
        calls.iter().flat_map(|call| (0..call.len()).map(move |place| distance(call, place))).sum()
    }
}

/// Each rank with its group's number, or nothing if they are one group, as far as these calls show.
pub(super) fn split(calls: &[Vec<Participant<'_>>]) -> Vec<(u32, usize)> {
    let Some(members) = calls.iter().max_by_key(|members| members.len()) else { return Vec::new() };
    let count = members.len();
    let is_usable = |call: &&Vec<Participant<'_>>| {
        call.len() == count && call.iter().all(|member| member.call.end_ns > 0)
    };
    let calls = on_one_clock(&Vec::from_iter(calls.iter().filter(is_usable)));
    if (Layout { size: count, stride: 1 }).is_possible(&calls) {
        return Vec::new();
    }
    for size in (2..count).rev().filter(|size| count % size == 0) {
        let layouts = (1..=count / size)
            .filter(|stride| count % (size * stride) == 0)
            .map(|stride| Layout { size, stride });
        let possible = layouts.filter(|layout| layout.is_possible(&calls));
        if let Some(layout) = possible.min_by(|a, b| a.spread(&calls).total_cmp(&b.spread(&calls))) {
            let ranks = members.iter().map(|member| member.part.recording.rank);
            return ranks.zip((0..count).map(|place| layout.first_member(place))).collect();
        }
    }
    Vec::new()
}

/// Times from the first rank's leaving. Another host is moved by how much later its first rank usually leaves.
fn on_one_clock(calls: &[&Vec<Participant<'_>>]) -> Vec<Call> {
    let Some(members) = calls.first() else { return Vec::new() };
    let since_first = |call: &[Participant<'_>], ns: u64| ns.wrapping_sub(call[0].call.end_ns) as i64 as f64;
    let mut skews = BTreeMap::new();
    let mut skew_of = |(place, member): (usize, &Participant<'_>)| {
        let recording = member.part.recording;
        // Flat rows name no host, so each rank may be on its own.
        let host = recording.clock().map(String::from).ok_or(recording.rank);
        *skews
            .entry(host)
            .or_insert_with(|| median(calls.iter().map(|call| since_first(call, call[place].call.end_ns))))
    };
    let skews: Vec<f64> = members.iter().enumerate().map(&mut skew_of).collect();
    let times = |call: &&Vec<Participant<'_>>| {
        let interval = |(member, skew): (&Participant<'_>, &f64)| {
            (since_first(call, member.call.start_ns()) - skew, since_first(call, member.call.end_ns) - skew)
        };
        call.iter().zip(&skews).map(interval).collect()
    };
    calls.iter().map(times).collect()
}
