//! Gathers the answers that `prefill-trace report` shows.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{Recording, Trace};
use crate::{PhaseSummary, PrefixRange, Straggler};

/// What a trace shows. It serializes to the JSON of `report --json`.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The run's name.
    pub run: String,
    /// Whether there are no problems.
    pub complete: bool,
    /// See [`Trace::problems`].
    pub problems: Vec<String>,
    /// The ranks that have rows.
    pub ranks: Vec<u32>,
    /// How many chunks ran. One that several ranks shared counts once.
    pub chunks: usize,
    /// The overlay's probes that have no row on any rank.
    pub never_fired: Vec<String>,
    /// Probes that were reached where they could not be timed.
    pub skipped: Vec<Skipped>,
    /// Ranks that kept others waiting in collectives, worst first.
    pub stragglers: Vec<Straggler>,
    /// Each phase on each clock, costliest first.
    pub phases: Vec<PhaseSummary>,
    /// Each phase's cost in chunks with short and with long prefixes.
    pub by_prefix: Vec<PrefixRange>,
}

/// A probe that was reached where it could not be timed.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Its phase.
    pub phase: String,
    /// `graph_capture` or `torch_compile`.
    pub reason: String,
}

impl Trace {
    /// Analyses the trace. An incomplete one is analysed as far as it goes.
    pub fn report(&self) -> Report {
        let (problems, phases) = (self.problems(), self.phases());
        let skips: BTreeSet<_> =
            self.recordings.iter().flat_map(|recording| &recording.skips).cloned().collect();
        Report {
            run: self.recordings[0].run.clone(),
            complete: problems.is_empty(),
            problems,
            ranks: self.ranks().into_iter().collect(),
            chunks: self.count_chunks(),
            never_fired: self.never_fired(&phases),
            skipped: skips.into_iter().map(|(phase, reason)| Skipped { phase, reason }).collect(),
            stragglers: self.stragglers(),
            phases,
            by_prefix: self.by_prefix(),
        }
    }

    /// Whether some rank ran the overlay with this hash.
    pub fn ran_overlay(&self, hash: &str) -> bool {
        let mut opens = self.recordings.iter().filter_map(|recording| recording.open.as_ref());
        opens.any(|open| open.overlay.as_deref() == Some(hash))
    }

    fn count_chunks(&self) -> usize {
        // Steps that only decode share the empty identity, so each identity keeps its highest count.
        let mut most = BTreeMap::<_, usize>::new();
        for recording in &self.recordings {
            let mut own = BTreeMap::<_, usize>::new();
            for chunk in recording.chunks.values() {
                let key = (recording.position_in("dp"), &chunk.identity);
                let (count, highest) = (own.entry(key).or_default(), most.entry(key).or_default());
                *count += 1;
                *highest = (*highest).max(*count);
            }
        }
        most.values().sum()
    }

    fn never_fired(&self, phases: &[PhaseSummary]) -> Vec<String> {
        let noted = self.recordings.iter().flat_map(|recording| &recording.noted).map(|phase| &**phase);
        let fired: BTreeSet<_> = phases.iter().map(|summary| summary.phase.as_str()).chain(noted).collect();
        let opens = self.recordings.iter().filter_map(|recording: &Recording| recording.open.as_ref());
        let declared: BTreeSet<_> = opens.flat_map(|open| &open.probes).map(String::as_str).collect();
        declared.difference(&fired).map(|&phase| phase.into()).collect()
    }
}
