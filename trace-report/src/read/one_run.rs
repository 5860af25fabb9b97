//! Keeps the recordings of one run, and notes in each how its process ended.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use trace_runtime::__private::Gauge;

use super::route::Damage;
use crate::error::ReadError;
use crate::model::control::Open;
use crate::model::last_seen::LastSeen;
use crate::model::{Outcome, Recording};
use crate::runs::life::{self, Ending, Evidence};
use crate::runs::ring::{Ring, find_ring};
use crate::runs::{catalog, choice, launch};

pub(super) struct OneRun {
    /// In order of rank.
    pub(super) recordings: Vec<Recording>,
    pub(super) expected_ranks: Vec<std::ops::Range<u32>>,
    pub(super) is_renumbered: bool,
    /// What is wrong with the files that are, or may be, this run's.
    pub(super) damage: Vec<String>,
}

/// `files` are those that were read, and `paths` those that were given.
pub(super) fn choose(
    recordings: Vec<Recording>,
    damage: Vec<Damage>,
    wanted: Option<&str>,
    files: &[PathBuf],
    paths: &[PathBuf],
) -> Result<OneRun, ReadError> {
    let opens: Vec<_> = recordings.iter().map(open_of).collect();
    let ring_of = |recording: &Recording| {
        recording.open.as_ref().filter(|_| recording.close.is_none()).and_then(|open| find_ring(open, paths))
    };
    let rings: Vec<_> = recordings.iter().map(ring_of).collect();
    let is_held = |recording: &Recording| {
        let mut own = recording.line_ranges.iter().map(|range| &files[range.file]);
        recording.close.is_none() && own.any(|file| catalog::is_file_held(file) == Some(true))
    };
    let evidence: Vec<_> = (recordings.iter().zip(&opens).zip(&rings))
        .map(|((recording, open), ring)| Evidence {
            open,
            close: recording.close.as_ref(),
            idle: recording.idle.as_ref(),
            last_row_ns: recording.last_host_ns,
            ring: ring.as_ref().map(|ring| &ring.snapshot),
            is_held: is_held(recording),
        })
        .collect();
    let lives = life::lives(evidence.into_iter());
    let launches = launch::launches(&lives);
    let launch = choice::choose(&launches, wanted)?;

    let own_files = files_of(launch.members.iter().map(|&(place, _)| &recordings[place]));
    let claimed_files = files_of(recordings.iter());
    let concerns_run = |damage: &Damage| match claimed_files.contains(&damage.file) {
        true => own_files.contains(&damage.file),
        // A file with no rows does not say whose it is.
        false => wanted.is_none() || !is_older(&files[damage.file], launch.first().open.unix_ns),
    };
    let damage = damage.into_iter().filter(concerns_run).map(|damage| damage.problem).collect();

    let mut all: Vec<_> = recordings.into_iter().map(Some).collect();
    let mut recordings = Vec::new();
    for &(place, life) in &launch.members {
        let Some(mut recording) = all[place].take() else { continue };
        recording.rank = launch.rank_of(life);
        let dead_ring = rings[place].as_ref().map(|ring| &ring.snapshot).filter(|ring| !ring.is_alive);
        recording.outcome = match life.ending {
            Ending::Idle if launch.was_stopped(life) => Outcome::Stopped,
            Ending::Idle => Outcome::DiedAlone,
            Ending::Alive => Outcome::Running,
            Ending::Closed if let Some(ring) = dead_ring => Outcome::GaveUp { lost: ring.gauge(Gauge::Lost) },
            Ending::Abrupt
                if let Some(ring) = dead_ring.filter(|ring| ring.gauge(Gauge::WriteFailing) == 1) =>
            {
                Outcome::GaveUp { lost: ring.gauge(Gauge::Lost) }
            }
            Ending::Closed | Ending::Abrupt | Ending::Unknown => Outcome::Other,
        };
        if let Some(Ring { snapshot, .. }) =
            rings[place].as_ref().filter(|_| recording.outcome != Outcome::Stopped)
        {
            recording.last_seen = Some(LastSeen::new(recording.rank, snapshot));
        }
        recordings.push(recording);
    }
    recordings.sort_by_key(|recording| recording.rank);
    let mut expected_ranks = launch.stated_ranks();
    if expected_ranks.is_empty() && !launch.is_renumbered() {
        expected_ranks.extend(launch.ranks().last().map(|last| 0..last.saturating_add(1)));
    }
    Ok(OneRun { recordings, expected_ranks, is_renumbered: launch.is_renumbered(), damage })
}

fn files_of<'a>(recordings: impl Iterator<Item = &'a Recording>) -> BTreeSet<usize> {
    recordings.flat_map(|recording| &recording.line_ranges).map(|range| range.file).collect()
}

/// Whether the file was last changed before that time.
fn is_older(file: &Path, unix_ns: u64) -> bool {
    /// File times come from a coarser clock.
    const COARSENESS: Duration = Duration::from_millis(10);
    let modified = file.metadata().and_then(|file| file.modified());
    modified.is_ok_and(|modified| modified + COARSENESS < UNIX_EPOCH + Duration::from_nanos(unix_ns))
}

/// Flat rows have no `trace.open`.
fn open_of(recording: &Recording) -> Open {
    let named = || Open { rank: recording.rank, run: Some(recording.run.clone()), ..Open::default() };
    recording.open.clone().unwrap_or_else(named)
}
