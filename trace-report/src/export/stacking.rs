//! Arranges a track's slices so that they nest, since Perfetto drops one that straddles another's end.

use std::cmp::Reverse;

pub(super) struct Slice {
    pub(super) start_ns: i128,
    pub(super) end_ns: i128,
    /// The rest of its event, as JSON keys.
    pub(super) details: String,
    pub(super) lane: usize,
}

/// Gives each slice the first lane that it nests in. An overlap within `slack_ns` comes from rounding,
/// and is trimmed instead.
pub(super) fn stack(slices: &mut [Slice], slack_ns: i128) {
    slices.sort_by_key(|slice| (slice.start_ns, Reverse(slice.end_ns)));
    let mut lanes: Vec<Vec<usize>> = Vec::new();
    for index in 0..slices.len() {
        let lane =
            lanes.iter_mut().position(|open| make_fit(slices, open, index, slack_ns)).unwrap_or(lanes.len());
        if lane == lanes.len() {
            lanes.push(Vec::new());
        }
        lanes[lane].push(index);
        slices[index].lane = lane;
    }
}

/// `open` holds the slices of a lane that have not ended, outermost first. False if the slice cannot nest there.
fn make_fit(slices: &mut [Slice], open: &mut Vec<usize>, index: usize, slack_ns: i128) -> bool {
    /// Perfetto's own limit is 255.
    const MAX_DEPTH: usize = 250;
    let Slice { start_ns, end_ns, .. } = slices[index];
    while let Some(&outer) = open.last() {
        let overlap = slices[outer].end_ns - start_ns;
        let overhang = end_ns - slices[outer].end_ns;
        if overlap <= 0 || (overlap <= slack_ns && overlap < overhang) {
            slices[outer].end_ns = slices[outer].end_ns.min(start_ns);
            open.pop();
        } else if overhang <= slack_ns && open.len() < MAX_DEPTH {
            slices[index].end_ns = end_ns.min(slices[outer].end_ns);
            break;
        } else {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each slice's start, end and lane, with a slack of 2.
    fn stacked(intervals: &[(i128, i128)]) -> Vec<(i128, i128, usize)> {
        let slice = |&(start_ns, end_ns)| Slice { start_ns, end_ns, details: String::new(), lane: 0 };
        let mut slices: Vec<_> = intervals.iter().map(slice).collect();
        stack(&mut slices, 2);
        slices.iter().map(|slice| (slice.start_ns, slice.end_ns, slice.lane)).collect()
    }

    #[test]
    fn only_a_slice_that_straddles_an_end_gets_another_lane() {
        assert_eq!(
            stacked(&[(10, 20), (0, 100), (50, 150), (100, 110)]),
            [(0, 100, 0), (10, 20, 0), (50, 150, 1), (100, 110, 0)]
        );
    }

    #[test]
    fn an_overlap_from_rounding_is_trimmed() {
        assert_eq!(stacked(&[(0, 100), (50, 101)]), [(0, 100, 0), (50, 100, 0)]);
        assert_eq!(stacked(&[(0, 100), (99, 200)]), [(0, 99, 0), (99, 200, 0)]);
    }
}
