//! Finds the launch that each front end served. A front end has no rank, so it is in no launch by itself.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::launch::Launch;
use super::life::Life;
use crate::model::Recording;

/// For each front end, an index into `launches`. In `recordings` and `lives`, the front ends follow the
/// `rank_count` ranks.
pub(crate) fn launches_served(
    recordings: &[Recording],
    lives: &[Life],
    rank_count: usize,
    launches: &[Launch<'_>],
) -> Vec<Option<usize>> {
    let chunk_times: Vec<OnceCell<Times<'_>>> = launches.iter().map(|_| OnceCell::new()).collect();
    let shared_requests = |front_end: &Recording, life: &Life, index: usize| {
        Shared::new(
            front_end,
            life,
            chunk_times[index].get_or_init(|| times_of_chunks(&launches[index], recordings)),
        )
    };
    let launch_served = |(front_end, life): (&Recording, &Life)| {
        let same_name = (0..launches.len()).filter(|&index| launches[index].name() == life.open.run());
        let (together, apart): (Vec<_>, Vec<_>) =
            same_name.partition(|&index| ran_together(life, &launches[index]));
        match together[..] {
            [only] => Some(only),
            // Hosts' clocks may differ by more than a short run lasts.
            [] => (apart.into_iter().filter(|&index| shared_requests(front_end, life, index).by_id > 0))
                .min_by_key(|&index| launches[index].first().start_ns.abs_diff(life.start_ns)),
            _ => together.into_iter().max_by_key(|&index| {
                let Shared { by_id, in_time } = shared_requests(front_end, life, index);
                (by_id > 0, kinship(life, &launches[index]), in_time, by_id)
            }),
        }
    };
    recordings.iter().zip(lives).skip(rank_count).map(launch_served).collect()
}

/// Unix times, by request.
type Times<'a> = HashMap<&'a str, Vec<u64>>;

fn unix_ns(life: &Life, host_ns: u64) -> u64 {
    host_ns.wrapping_sub(life.open.host_start_ns).wrapping_add(life.start_ns)
}

fn times_of_chunks<'a>(launch: &Launch<'_>, recordings: &'a [Recording]) -> Times<'a> {
    let mut times = Times::default();
    for &(index, life) in &launch.members {
        for chunk in &recordings[index].chunks {
            for member in &*chunk.members {
                times.entry(&member.request).or_default().push(unix_ns(life, chunk.begin_ns));
            }
        }
    }
    times
}

/// How many of a front end's requests a launch ran.
struct Shared {
    by_id: usize,
    /// Two servers may use the same ids, so these are the ones that it ran between their first row and their last.
    in_time: usize,
}

impl Shared {
    fn new(front_end: &Recording, life: &Life, chunks: &Times<'_>) -> Self {
        let mut rows = Times::default();
        for row in front_end.requests.iter().filter(|row| chunks.contains_key(&*row.request)) {
            rows.entry(&row.request).or_default().push(unix_ns(life, row.host_start_ns));
        }
        let is_in_time = |(request, times): &(&&str, &Vec<u64>)| {
            let span = times.iter().min()..=times.iter().max();
            chunks[**request].iter().any(|chunk_ns| span.contains(&Some(chunk_ns)))
        };
        Self { by_id: rows.len(), in_time: rows.iter().filter(is_in_time).count() }
    }
}

fn ran_together(front_end: &Life, launch: &Launch<'_>) -> bool {
    launch.first().start_ns <= front_end.end_ns() && front_end.start_ns <= launch.end_ns()
}

/// The most ancestors that it has in common with one of the ranks, itself included.
fn kinship(front_end: &Life, launch: &Launch<'_>) -> usize {
    let in_common = |rank: &Life| {
        front_end.open.pt_lineage.iter().filter(|process| rank.open.pt_lineage.contains(process)).count()
    };
    let neighbours =
        launch.lives().filter(|rank| rank.open.process_space() == front_end.open.process_space());
    neighbours.map(in_common).max().unwrap_or(0)
}
