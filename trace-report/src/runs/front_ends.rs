//! Finds the launch that each front end served. A front end has no rank, so it is in no launch by itself.

use std::cell::OnceCell;

use foldhash::HashSet;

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
    let requests_run: Vec<OnceCell<HashSet<&str>>> = launches.iter().map(|_| OnceCell::new()).collect();
    let shared_requests = |front_end: &Recording, index: usize| {
        let run = requests_run[index].get_or_init(|| requests_of(&launches[index], recordings));
        front_end.requests.iter().filter(|row| run.contains(&*row.request)).count()
    };
    let launch_served = |(front_end, life): (&Recording, &Life)| {
        let same_name = (0..launches.len()).filter(|&index| launches[index].name() == life.open.run());
        let (together, apart): (Vec<_>, Vec<_>) =
            same_name.partition(|&index| ran_together(life, &launches[index]));
        match together[..] {
            [only] => Some(only),
            // Hosts' clocks may differ by more than a short run lasts.
            [] => (apart.into_iter().filter(|&index| shared_requests(front_end, index) > 0))
                .min_by_key(|&index| launches[index].first().start_ns.abs_diff(life.start_ns)),
            _ => together
                .into_iter()
                .max_by_key(|&index| (shared_requests(front_end, index), kinship(life, &launches[index]))),
        }
    };
    recordings.iter().zip(lives).skip(rank_count).map(launch_served).collect()
}

fn requests_of<'a>(launch: &Launch<'_>, recordings: &'a [Recording]) -> HashSet<&'a str> {
    let chunks = launch.members.iter().flat_map(|&(index, _)| &recordings[index].chunks);
    chunks.flat_map(|chunk| &*chunk.members).map(|member| &*member.request).collect()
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
