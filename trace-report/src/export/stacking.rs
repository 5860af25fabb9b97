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
    for place in 0..slices.len() {
        let lane =
            lanes.iter_mut().position(|open| fits(slices, open, place, slack_ns)).unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(lane + 1), Vec::new());
        lanes[lane].push(place);
        slices[place].lane = lane;
    }
}

fn fits(slices: &mut [Slice], open: &mut Vec<usize>, place: usize, slack_ns: i128) -> bool {
    /// Perfetto's own limit is 255.
    const DEEPEST: usize = 250;
    let (start_ns, end_ns) = (slices[place].start_ns, slices[place].end_ns);
    while let Some(&outer) = open.last() {
        let (overlap, overhang) = (slices[outer].end_ns - start_ns, end_ns - slices[outer].end_ns);
        if overlap <= 0 || (overlap <= slack_ns && overlap < overhang) {
            slices[outer].end_ns = slices[outer].end_ns.min(start_ns);
            open.pop();
        } else if overhang <= slack_ns && open.len() < DEEPEST {
            slices[place].end_ns = end_ns.min(slices[outer].end_ns);
            break;
        } else {
            return false;
        }
    }
    true
}
