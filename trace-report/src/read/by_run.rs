//! Sorts recordings into runs, keeps the wanted ones, and notes in each recording how its process ended.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use trace_runtime::__private::{FlightSnapshot, Gauge};

use crate::error::ReadError;
use crate::model::control::Open;
use crate::model::last_seen::LastSeen;
use crate::model::time::Window;
use crate::model::{Damage, Outcome, Recording};
use crate::runs::launch::{Launch, launches};
use crate::runs::life::{self, Ending, Evidence, Life};
use crate::runs::ring::find_ring;
use crate::runs::{choice, front_ends};
use crate::source::Source;

pub(super) struct Inputs<'a> {
    pub(super) source: &'a dyn Source,
    /// As they were given.
    pub(super) paths: &'a [PathBuf],
    /// Those that were read.
    pub(super) files: &'a [PathBuf],
}

#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    /// A name, a number or `latest`.
    pub(crate) run: Option<&'a str>,
    pub(crate) window: Window,
    /// Whether it is an error if several runs fit.
    pub(crate) is_one: bool,
}

#[derive(Default)]
pub(super) struct OneRun {
    pub(super) run: String,
    pub(super) number: Option<usize>,
    /// In order of rank.
    pub(super) recordings: Vec<Recording>,
    pub(super) front_ends: Vec<Recording>,
    pub(super) expected_ranks: Vec<Range<u32>>,
    pub(super) is_renumbered: bool,
    /// What is wrong with the files that are, or may be, this run's.
    pub(super) damage: Vec<Damage>,
}

/// Oldest first. There is at least one.
pub(super) fn choose(
    mut recordings: Vec<Recording>,
    damage: &[Damage],
    wanted: Wanted<'_>,
    inputs: &Inputs<'_>,
) -> Result<Vec<OneRun>, ReadError> {
    recordings.sort_by_key(|recording| recording.written_rank.is_none());
    let rank_count = recordings.partition_point(|recording| recording.written_rank.is_some());
    let rings: Vec<_> = recordings.iter().map(|recording| inputs.ring_if_unclosed(recording)).collect();
    let lives = inputs.lives(&recordings, &rings);
    let launches = launches(&lives[..rank_count]);
    let claimed_files = files_of(recordings.iter());
    for (recording, life) in recordings.iter_mut().zip(&lives) {
        recording.last_alive_ns = life.open.host_start_ns.saturating_add(life.length_ns);
    }

    let served = front_ends::launches_served(&recordings, &lives, rank_count, &launches);
    let mut unsorted: Vec<_> = recordings.into_iter().map(Some).collect();
    let mut runs = Vec::new();
    for (launch, number) in launches.iter().zip(1..) {
        runs.push(OneRun { number: Some(number), ..run_of(launch, &mut unsorted, &rings) });
    }
    let mut rankless = BTreeMap::<String, OneRun>::new();
    for ((mut front_end, life), launch) in
        unsorted.into_iter().flatten().zip(&lives[rank_count..]).zip(served)
    {
        front_end.outcome = match life.ending {
            Ending::Alive => Outcome::Running,
            Ending::Idle if launch.is_some_and(|index| launches[index].outlived(life)) => Outcome::DiedAlone,
            Ending::Idle => Outcome::Stopped,
            _ => Outcome::Other,
        };
        match launch {
            Some(index) => runs[index].front_ends.push(front_end),
            None => rankless.entry(front_end.run.clone()).or_default().front_ends.push(front_end),
        }
    }
    let rankless = rankless.into_iter().map(|(run, one)| OneRun { run, ..one });

    let mut runs = keep_wanted(runs, rankless.collect(), &launches, wanted)?;
    for run in &mut runs {
        let start_ns = run.number.map(|number| launches[number - 1].first().open.unix_ns);
        let own_files = files_of(run.recordings.iter().chain(&run.front_ends));
        let may_be_its_own = |damage: &&Damage| {
            if claimed_files.contains(&damage.file) {
                return own_files.contains(&damage.file);
            }
            // A file with no rows does not say whose it is.
            wanted.run.is_none() || !inputs.is_older(damage.file, start_ns.unwrap_or(0))
        };
        run.damage = damage.iter().filter(may_be_its_own).cloned().collect();
    }
    Ok(runs)
}

/// Takes the launch's recordings out of `unsorted`.
fn run_of(
    launch: &Launch<'_>,
    unsorted: &mut [Option<Recording>],
    rings: &[Option<FlightSnapshot>],
) -> OneRun {
    let mut recordings = Vec::new();
    for &(index, life) in &launch.members {
        let Some(mut recording) = unsorted[index].take() else { continue };
        let ring = rings[index].as_ref();
        recording.rank = launch.rank_of(life);
        recording.outcome = outcome(launch, life, ring);
        if recording.outcome != Outcome::Stopped {
            recording.last_seen = ring.map(|ring| LastSeen::new(recording.rank, ring));
        }
        recordings.push(recording);
    }
    recordings.sort_by_key(|recording| recording.rank);
    OneRun {
        run: launch.name().into(),
        recordings,
        expected_ranks: expected_ranks(launch),
        is_renumbered: launch.is_renumbered(),
        ..OneRun::default()
    }
}

/// `runs` has one for each launch. A run with no rank is picked alone only if there is no launch.
fn keep_wanted(
    mut runs: Vec<OneRun>,
    rankless: Vec<OneRun>,
    launches: &[Launch<'_>],
    wanted: Wanted<'_>,
) -> Result<Vec<OneRun>, ReadError> {
    if launches.is_empty() {
        return keep_named(rankless, wanted);
    }
    let mut candidates = choice::in_window(launches, wanted.window)?;
    let is_a_name = wanted.run.is_none_or(|name| launches.iter().any(|launch| launch.name() == name));
    if is_a_name && !wanted.is_one {
        let is_named = |run: &OneRun| wanted.run.is_none_or(|name| run.run == name);
        let is_candidate = |run: &OneRun| run.number.is_none_or(|number| candidates.contains(&(number - 1)));
        if runs.iter().any(|run| is_named(run) && is_candidate(run)) {
            return Ok(rankless
                .into_iter()
                .chain(runs)
                .filter(|run| is_named(run) && is_candidate(run))
                .collect());
        }
    }
    // A request that is followed says which launch is meant.
    if is_a_name && candidates.iter().any(|&index| runs[index].has_followed()) {
        candidates.retain(|&index| runs[index].has_followed());
    }
    let index = choice::choose_among(launches, &candidates, wanted.run)?;
    Ok(vec![runs.swap_remove(index)])
}

fn keep_named(mut runs: Vec<OneRun>, wanted: Wanted<'_>) -> Result<Vec<OneRun>, ReadError> {
    let choices: Vec<_> =
        runs.iter().map(|run| format!("  --run {:?}, which has only requests", run.run)).collect();
    runs.retain(|run| wanted.run.is_none_or(|name| run.run == name || name == choice::LATEST));
    let problem = match runs.len() {
        0 => format!("there is no run {:?}", wanted.run.unwrap_or_default()),
        count if count > 1 && wanted.is_one => format!("these files hold {count} runs"),
        _ => return Ok(runs),
    };
    Err(ReadError::WhichRun { problem, choices: choices.join("\n") })
}

impl OneRun {
    fn has_followed(&self) -> bool {
        self.recordings.iter().chain(&self.front_ends).any(|recording| recording.inventory.has_followed)
    }
}

impl Inputs<'_> {
    fn ring_if_unclosed(&self, recording: &Recording) -> Option<FlightSnapshot> {
        if recording.close.is_some() {
            return None;
        }
        Some(find_ring(self.source, recording.open.as_ref()?, self.paths)?.snapshot)
    }

    fn is_held(&self, recording: &Recording) -> bool {
        let mut files = recording.line_ranges.iter().map(|range| &self.files[range.file]);
        recording.close.is_none() && files.any(|file| self.source.is_held(file) == Some(true))
    }

    fn lives(&self, recordings: &[Recording], rings: &[Option<FlightSnapshot>]) -> Vec<Life> {
        let opens: Vec<_> = recordings.iter().map(open_of).collect();
        let mut evidence = Vec::new();
        for (index, recording) in recordings.iter().enumerate() {
            evidence.push(Evidence {
                open: &opens[index],
                close: recording.close.as_ref(),
                idle: recording.idle.as_ref(),
                last_row_ns: recording.last_host_ns,
                ring: rings[index].as_ref(),
                is_held: self.is_held(recording),
            });
        }
        life::lives(evidence.into_iter())
    }

    /// Whether the file was last changed before that time.
    fn is_older(&self, file: usize, unix_ns: u64) -> bool {
        /// File times come from a coarser clock.
        const COARSENESS: Duration = Duration::from_millis(10);
        let modified = self.source.info(&self.files[file]).ok().and_then(|info| info.modified);
        modified.is_some_and(|modified| modified + COARSENESS < UNIX_EPOCH + Duration::from_nanos(unix_ns))
    }
}

fn outcome(launch: &Launch<'_>, life: &Life, ring: Option<&FlightSnapshot>) -> Outcome {
    let dead_ring = ring.filter(|ring| !ring.is_alive);
    match (life.ending, dead_ring) {
        (Ending::Idle, _) if launch.was_stopped(life) => Outcome::Stopped,
        (Ending::Idle, _) => Outcome::DiedAlone,
        (Ending::Alive, _) => Outcome::Running,
        (Ending::Closed, Some(ring)) => Outcome::GaveUp { lost: ring.gauge(Gauge::Lost) },
        (Ending::Abrupt, Some(ring)) if ring.gauge(Gauge::WriteFailing) == 1 => {
            Outcome::GaveUp { lost: ring.gauge(Gauge::Lost) }
        }
        (Ending::Closed | Ending::Abrupt | Ending::Unknown, _) => Outcome::Other,
    }
}

/// A launch that states no size should at least have every rank below its highest.
fn expected_ranks(launch: &Launch<'_>) -> Vec<Range<u32>> {
    let mut expected = launch.stated_ranks();
    if expected.is_empty()
        && !launch.is_renumbered()
        && let Some(highest) = launch.ranks().last()
    {
        expected.push(0..highest.saturating_add(1));
    }
    expected
}

fn files_of<'a>(recordings: impl Iterator<Item = &'a Recording>) -> BTreeSet<usize> {
    recordings.flat_map(|recording| &recording.line_ranges).map(|range| range.file).collect()
}

/// Flat rows have no `trace.open`.
fn open_of(recording: &Recording) -> Open {
    let named = || Open {
        rank: recording.rank,
        is_front_end: recording.written_rank.is_none(),
        run: Some(recording.run.clone()),
        ..Open::default()
    };
    recording.open.clone().unwrap_or_else(named)
}
