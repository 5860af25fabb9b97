//! Finds the batches of different replicas that ran in step, as those do that share their experts.
//!
//! They have no request or step number in common, so only their times can show it: no member leaves a collective
//! before the last has arrived.

use std::collections::BTreeMap;

use super::matching::Series;
use crate::analysis::batches::Batch;
use crate::model::Recording;
use crate::statistics::median;

/// How far times on one host may be off, and those of two hosts once they are aligned.
const SLACK_NS: i64 = 500_000;
/// Wall clocks that are further apart than this are not aligned.
const MAX_SKEW_NS: i64 = 100_000_000;
/// This share of the batches that ended together must also have met in their calls.
const MIN_AGREEMENT: f64 = 0.8;

/// When one batch was in a series' calls, by the time of day.
struct Visit<'a> {
    batch: usize,
    recording: &'a Recording,
    calls: usize,
    length_ns: i64,
    /// The start and end of its first, its middle and its last call.
    probes: [(i64, i64); 3],
}

impl Visit<'_> {
    fn end_ns(&self) -> i64 {
        self.probes[2].1
    }
}

/// The indices of each round's batches. `None` if the replicas do not meet in this series.
pub(super) fn find(batches: &[Batch<'_>], series: Series) -> Option<Vec<Vec<usize>>> {
    let mut visits = visits(batches, series);
    align_hosts(&mut visits);
    visits.sort_by_key(Visit::end_ns);

    let mut together: Vec<Vec<&Visit<'_>>> = Vec::new();
    for visit in &visits {
        match together.last_mut().filter(|round| ends_with(round, visit)) {
            Some(round) => round.push(visit),
            None => together.push(vec![visit]),
        }
    }
    together.retain(|round| round.len() > 1);
    let candidates = together.len();
    together.retain(|round| meet_in_calls(round));
    if together.len() < 2 || (together.len() as f64) < MIN_AGREEMENT * candidates as f64 {
        return None;
    }

    let mut is_alone = vec![true; batches.len()];
    let mut rounds = Vec::new();
    for mut round in together {
        round.sort_by_key(|visit| visit.recording.rank);
        round.iter().for_each(|visit| is_alone[visit.batch] = false);
        rounds.push(Vec::from_iter(round.iter().map(|visit| visit.batch)));
    }
    rounds.extend((0..batches.len()).filter(|&batch| is_alone[batch]).map(|batch| vec![batch]));
    rounds.sort_by_key(|round| round[0]);
    Some(rounds)
}

fn visits<'a>(batches: &[Batch<'a>], series: Series) -> Vec<Visit<'a>> {
    let mut offsets_ns = BTreeMap::new();
    let mut visit = |index: usize, batch: &Batch<'a>| {
        let (part, calls) = batch.parts.iter().find_map(|part| {
            let calls =
                Vec::from_iter(part.chunk.collective_calls.iter().filter(|call| Series::of(call) == series));
            (part.chunk.is_whole && !calls.is_empty()).then_some((part, calls))
        })?;
        // Processes of one host each state its offset, a little differently.
        let offset_ns = *offsets_ns.entry(part.recording.clock()).or_insert(part.recording.unix_offset_ns?);
        // No time of day is past this, and sums of such times cannot overflow.
        let place = |ns: u64| ns.wrapping_add(offset_ns).min(1 << 62) as i64;
        let probes = [0, calls.len() / 2, calls.len() - 1].map(|call| calls[call]);
        probes.iter().all(|call| call.end_ns > 0).then(|| Visit {
            batch: index,
            recording: part.recording,
            calls: calls.len(),
            length_ns: (part.total_ms() * 1e6) as i64,
            probes: probes.map(|call| (place(call.start_ns()), place(call.end_ns))),
        })
    };
    batches.iter().enumerate().filter_map(|(index, batch)| visit(index, batch)).collect()
}

/// Moves each host by the usual distance from its batches' ends to the nearest of the busiest host's.
fn align_hosts(visits: &mut [Visit<'_>]) {
    let mut ends_by_host = BTreeMap::<_, Vec<i64>>::new();
    for visit in visits.iter() {
        ends_by_host.entry(visit.recording.clock()).or_default().push(visit.end_ns());
    }
    let Some(mut reference) = ends_by_host.values().max_by_key(|ends| ends.len()).cloned() else { return };
    reference.sort_unstable();
    let distance_ns = |end_ns: &i64| {
        let next = reference.partition_point(|other| other < end_ns);
        let neighbours = reference.iter().skip(next.saturating_sub(1)).take(2);
        neighbours.map(|other| other - end_ns).min_by_key(|ns| ns.abs()).filter(|ns| ns.abs() < MAX_SKEW_NS)
    };
    let skew_ns = |ends: &Vec<i64>| median(ends.iter().filter_map(distance_ns).map(|ns| ns as f64)) as i64;
    let skews_ns: BTreeMap<_, _> = ends_by_host.iter().map(|(host, ends)| (*host, skew_ns(ends))).collect();
    for visit in visits {
        let skew_ns = skews_ns[&visit.recording.clock()];
        visit.probes = visit.probes.map(|(start_ns, end_ns)| (start_ns + skew_ns, end_ns + skew_ns));
    }
}

fn ends_with(round: &[&Visit<'_>], visit: &Visit<'_>) -> bool {
    let is_near = visit.end_ns() - round[0].end_ns() <= visit.length_ns.min(round[0].length_ns) / 2;
    is_near && round.iter().all(|other| other.recording.replica() != visit.recording.replica())
}

fn meet_in_calls(round: &[&Visit<'_>]) -> bool {
    let all_were_inside = |probe: usize| {
        let last_arrival_ns = round.iter().map(|visit| visit.probes[probe].0).max();
        let first_leaving_ns = round.iter().map(|visit| visit.probes[probe].1 + SLACK_NS).min();
        last_arrival_ns <= first_leaving_ns
    };
    round.iter().all(|visit| visit.calls == round[0].calls) && (0..3).all(all_were_inside)
}
