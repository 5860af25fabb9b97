//! Keeps the recordings of one run, and notes in each how its process ended.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use trace_runtime::__private::{FlightSnapshot, Gauge};

use crate::error::ReadError;
use crate::model::control::Open;
use crate::model::last_seen::LastSeen;
use crate::model::{Damage, Outcome, Recording};
use crate::runs::choice;
use crate::runs::launch::{Launch, launches};
use crate::runs::life::{self, Ending, Evidence, Life};
use crate::runs::ring::find_ring;
use crate::source::Source;

pub(super) struct Inputs<'a> {
    pub(super) source: &'a dyn Source,
    /// As they were given.
    pub(super) paths: &'a [PathBuf],
    /// Those that were read.
    pub(super) files: &'a [PathBuf],
}

pub(super) struct OneRun {
    /// In order of rank.
    pub(super) recordings: Vec<Recording>,
    pub(super) expected_ranks: Vec<Range<u32>>,
    pub(super) is_renumbered: bool,
    /// What is wrong with the files that are, or may be, this run's.
    pub(super) damage: Vec<Damage>,
}

pub(super) fn choose(
    recordings: Vec<Recording>,
    mut damage: Vec<Damage>,
    wanted: Option<&str>,
    inputs: &Inputs<'_>,
) -> Result<OneRun, ReadError> {
    let rings: Vec<_> = recordings.iter().map(|recording| inputs.ring_if_unclosed(recording)).collect();
    let lives = inputs.lives(&recordings, &rings);
    let launches = launches(&lives);
    let launch = choice::choose(&launches, wanted)?;

    let own_files = files_of(launch.members.iter().map(|&(index, _)| &recordings[index]));
    let claimed_files = files_of(recordings.iter());
    damage.retain(|damage| {
        if claimed_files.contains(&damage.file) {
            return own_files.contains(&damage.file);
        }
        // A file with no rows does not say whose it is.
        wanted.is_none() || !inputs.is_older(damage.file, launch.first().open.unix_ns)
    });

    let mut all: Vec<_> = recordings.into_iter().map(Some).collect();
    let mut recordings = Vec::new();
    for &(index, life) in &launch.members {
        let Some(mut recording) = all[index].take() else { continue };
        let ring = rings[index].as_ref();
        recording.rank = launch.rank_of(life);
        recording.outcome = outcome(launch, life, ring);
        if recording.outcome != Outcome::Stopped {
            recording.last_seen = ring.map(|ring| LastSeen::new(recording.rank, ring));
        }
        recordings.push(recording);
    }
    recordings.sort_by_key(|recording| recording.rank);
    let expected_ranks = expected_ranks(launch);
    Ok(OneRun { recordings, expected_ranks, is_renumbered: launch.is_renumbered(), damage })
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
    let named = || Open { rank: recording.rank, run: Some(recording.run.clone()), ..Open::default() };
    recording.open.clone().unwrap_or_else(named)
}
