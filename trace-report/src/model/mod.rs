//! A trace in memory. It keeps each span's time, for percentiles, and each chunk's totals; the rows
//! themselves are not kept.
//!
//! A [`Trace`] holds a [`Recording`] for each rank, and a recording holds its [`Chunk`]s.

mod chunk;
pub(crate) mod control;
mod damage;
mod evidence;
pub(crate) mod filter;
mod inventory;
pub(crate) mod last_seen;
pub(crate) mod names;
mod phase;
pub(crate) mod plans;
mod recording;
mod span_times;
pub(crate) mod time;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use trace_runtime::__private::schema::phase::is_collective;

pub(crate) use chunk::{Capture, Chunk, CollectiveCall, Cost, Failure, LayerCost, Member, Shape};
pub(crate) use damage::{Damage, DamageKind, Line};
pub(crate) use evidence::Evidence;
pub(crate) use inventory::{Inventory, Page, include};
pub use phase::{Clock, Layer};
pub(crate) use phase::{LayerId, PhaseKey, PhaseStats, SizeStats};
pub(crate) use recording::{LineRange, Outcome, Recording, StatsByPhase, Unread};

use crate::memory::Reservation;
use crate::source::Source;
use filter::Filter;
use names::Names;

/// The rows of one run: all its ranks, and one launch of each.
pub struct Trace {
    pub(crate) run: String,
    /// What `--run` takes to pick it. A run with no rank has none.
    pub(crate) number: Option<usize>,
    /// In order of rank.
    pub(crate) recordings: Vec<Recording>,
    /// The processes that recorded only requests. There is at least one of these, or one rank.
    pub(crate) front_ends: Vec<Recording>,
    /// The ranks that the run should have.
    pub(crate) expected_ranks: Vec<Range<u32>>,
    /// Whether its replicas each count their ranks from 0, so that they were given new numbers.
    pub(crate) is_renumbered: bool,
    /// What is wrong with the files that are, or may be, this run's.
    pub(crate) damage: Vec<Damage>,
    pub(crate) source: Arc<dyn Source>,
    pub(crate) files: Arc<[PathBuf]>,
    pub(crate) names: Arc<Names>,
    pub(crate) filter: Filter,
    /// A request that starts outside these Unix times is explained with another portion of the trace.
    pub(crate) own_ns: Range<u64>,
    /// What its analysis will take.
    pub(crate) reservation: Reservation,
}

impl Trace {
    /// The files that were read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Whether some rank ran the overlay with this hash.
    pub fn ran_overlay(&self, hash: &str) -> bool {
        let mut opens = self.recordings.iter().filter_map(|recording| recording.open.as_ref());
        opens.any(|open| open.overlay.as_deref() == Some(hash))
    }

    /// The front ends' recordings, and then the ranks'.
    pub(crate) fn all_recordings(&self) -> impl Iterator<Item = &Recording> + Clone {
        self.front_ends.iter().chain(&self.recordings)
    }

    /// Whether some rows were skipped, because they are far from the filter's steps or times.
    pub(crate) fn is_partly_read(&self) -> bool {
        self.all_recordings().any(Recording::is_partly_read)
    }

    pub(crate) fn has_request_rows(&self) -> bool {
        self.all_recordings().any(Recording::has_request_rows)
    }

    /// The recordings of the ranks that the filter keeps.
    pub(crate) fn selected(&self) -> impl Iterator<Item = &Recording> + Clone {
        self.recordings.iter().filter(|recording| self.filter.keeps_rank(recording.rank))
    }

    pub(crate) fn phase(&self, key: PhaseKey) -> &str {
        &self.names[key.phase()]
    }

    pub(crate) fn is_collective(&self, key: PhaseKey) -> bool {
        is_collective(self.phase(key))
    }

    /// Whether the filter keeps this phase.
    pub(crate) fn shows(&self, key: PhaseKey) -> bool {
        self.filter.keeps_phase(self.phase(key))
    }

    pub(crate) fn layer(&self, id: LayerId) -> Layer {
        match id {
            LayerId::Number(number) => Layer::Number(number.into()),
            LayerId::Name(name) => Layer::Name(self.names[name].into()),
        }
    }

    pub(crate) fn ranks(&self) -> BTreeSet<u32> {
        self.recordings.iter().map(|recording| recording.rank).collect()
    }
}
